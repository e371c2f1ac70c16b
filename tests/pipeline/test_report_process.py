import pytest

from mi_lightning.pipeline.report_process import start_report_process


@pytest.fixture
def job_directory(run_table_job):
    """A stored job. In this process, `write_report` is a mock that writes only the command."""
    directory = run_table_job().directory
    (directory / "report.html").unlink()
    return directory


def test_second_process_writes_the_report(job_directory):
    with start_report_process(workers=2) as writer, writer.write_in_background(job_directory):
        pass

    assert "</html>" in (job_directory / "report.html").read_text()


def test_job_writes_its_own_report_if_the_second_process_died(job_directory):
    with start_report_process(workers=2) as writer:
        writer._process.kill()
        writer._process.wait()
        with writer.write_in_background(job_directory):
            pass

    assert (job_directory / "report.html").read_text().startswith("mi-lightning")

"""From a config to stored results: column selections, a dataset, a task, a job, a sweep."""

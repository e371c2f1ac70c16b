"""Build components from `_target_` configs, with classes from this package, Lightning or plug-ins.

A config is data that may come from someone else, so it imports only the modules in `plugins`.
"""

import ast
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from mi_lightning.cache import compute_cache_key
from mi_lightning.errors import InputError, build_unknown_name_error, format_error

type ComponentConfig = Mapping[str, Any]

TARGET_KEY = "_target_"
LIGHTNING_TRAINER = "pytorch_lightning.Trainer"
# Modules whose classes are allowed as a `_target_` without `plugins`.
BUILT_IN_MODULES = ("mi_lightning", "pytorch_lightning")


def validate_plugin_names(plugins: Sequence[str]) -> None:
    for name in plugins:
        if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
            raise InputError(
                f"plugins has {name!r}, which is not a module name. For my_parts.py in the "
                "working directory, write plugins=[my_parts]."
            )


def validate_component(key: str, component: Any, plugins: Sequence[str]) -> None:
    """Refuse a component that has no `_target_`, or one from a module that is not allowed."""
    if not isinstance(component, Mapping) or not isinstance(component.get(TARGET_KEY), str):
        raise InputError(f"{key} has no class. Set {key}.{TARGET_KEY}=MODULE.CLASS.")
    prefixes = tuple(f"{module}." for module in (*BUILT_IN_MODULES, *plugins))
    for target in _iterate_targets(component):
        if not target.startswith(prefixes):
            module = target.rpartition(".")[0] or "MODULE"
            raise InputError(
                f"{key} names the class {target}, whose module is not in plugins. "
                f"If you trust it, add plugins=[{module}]."
            )


def validate_trainer_arguments(trainer: ComponentConfig) -> None:
    """Refuse a key that is no parameter of Lightning's Trainer.

    Importing Lightning takes about 5 s, so the parameter names are read from its source.
    """
    arguments = [name for name in trainer if not name.startswith("_")]
    if not arguments or trainer[TARGET_KEY] != LIGHTNING_TRAINER:
        return
    parameters = list_trainer_parameters()
    for name in arguments:
        if name not in parameters:
            raise build_unknown_name_error("Trainer argument", name, parameters)


def list_trainer_parameters() -> list[str]:
    specification = find_spec("pytorch_lightning")
    assert specification is not None and specification.origin is not None
    source = Path(specification.origin).with_name("trainer") / "trainer.py"
    return [
        argument.arg
        for node in ast.walk(ast.parse(source.read_bytes()))
        if isinstance(node, ast.FunctionDef) and node.name == "__init__"
        for argument in node.args.kwonlyargs
    ]


def import_plugins(plugins: Sequence[str]) -> None:
    """Import the named modules, from the working directory too."""
    if plugins and (working_directory := str(Path.cwd())) not in sys.path:
        # Appended, so that a file in the working directory never shadows an installed library.
        sys.path.append(working_directory)
    for name in plugins:
        try:
            import_module(name)
        except Exception as error:
            raise InputError(
                f"The plug-in {name} cannot be imported ({format_error(error)}). plugins takes "
                "modules that are installed or in the working directory."
            ) from error


def compute_plugin_version(plugins: Sequence[str]) -> str:
    """Hash the source of the imported `plugins`, with every module of those that are packages."""
    sources = []
    for module in map(import_module, plugins):
        for directory in getattr(module, "__path__", []):
            sources += sorted(Path(directory).rglob("*.py"))
        sources += [Path(module.__file__)] if module.__file__ else []
    return compute_cache_key(*(source.read_bytes() for source in sources))


def create_factory(
    key: str, component: ComponentConfig, plugins: Sequence[str], **defaults: Any
) -> partial[Any]:
    """Return the component's class with its configured arguments bound, as `functools.partial`.

    Args:
        key: The component's key in the config, for error messages.
        defaults: Arguments from the job, such as `seed`. Each is bound only if the class has a
            parameter of that name and the config does not set it.
    """
    whitelist = [f"{module}.*" for module in (*BUILT_IN_MODULES, *plugins)]
    try:
        factory = instantiate(
            dict(component), _partial_=True, _convert_="all", _execution_whitelist_=whitelist
        )
    except (InstantiationException, ImportError) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise InputError(f"{key}: {component[TARGET_KEY]} cannot be loaded. {cause}") from None
    signature = inspect.signature(factory.func)
    try:
        signature.bind_partial(*factory.args, **factory.keywords)
    except TypeError as error:
        raise InputError(
            f"{key}: {component[TARGET_KEY]} {error}. "
            f"Its parameters are: {', '.join(signature.parameters) or 'none'}."
        ) from None
    accepted = {name: value for name, value in defaults.items() if name in signature.parameters}
    return partial(factory.func, *factory.args, **accepted | factory.keywords)


def create_component(
    key: str, component: ComponentConfig, plugins: Sequence[str], method: str, **defaults: Any
) -> Any:
    """Instantiate a component, and check that it has `method`. See `create_factory`."""
    factory = create_factory(key, component, plugins, **defaults)
    try:
        instance = factory()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{key}: {component[TARGET_KEY]} cannot be created ({format_error(error)}). "
            f"Set its arguments with +{key}.NAME=VALUE."
        ) from error
    if not callable(getattr(instance, method, None)):
        raise InputError(f"{key}: {component[TARGET_KEY]} has no method {method}.")
    return instance


def _iterate_targets(node: Any) -> Iterator[str]:
    if isinstance(node, Mapping):
        if TARGET_KEY in node:
            yield str(node[TARGET_KEY])
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _iterate_targets(child)

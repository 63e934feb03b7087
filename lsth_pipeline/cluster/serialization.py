"""Pickles the user's own code by value.

A worker then needs no copy of the user's files. It also runs exactly the code that the prior's id
identifies, even if a file has been edited since it was imported.
"""

import io
import os
import sys
import threading
import types
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, lru_cache, partial
from operator import itemgetter
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from lsth_pipeline.identity import is_user_module

_CACHED_FUNCTION_TYPE = type(cache(abs))
_REGISTRY_LOCK = threading.Lock()  # cloudpickle has one registry for the whole process.
_IMPORT_ID = uuid.uuid4().hex  # A process id alone is not unique across hosts.


def pickle_by_value(value: object) -> bytes:
    """Pickle `value`, including the functions and classes that it uses from the user's modules."""
    stream = io.BytesIO()
    with _REGISTRY_LOCK, ExitStack() as registrations:
        _UserCodePickler(stream, registrations).dump(value)
    return stream.getvalue()


class _UserCodePickler(cloudpickle.Pickler):
    """Registers each user module for pickling by value when it first encounters the module."""

    def __init__(self, stream: io.BytesIO, registrations: ExitStack) -> None:
        super().__init__(stream)
        self._registrations = registrations

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CACHED_FUNCTION_TYPE) and is_user_module(value.__module__):
            return _rebuild_cached_function, (value.__wrapped__, value.cache_parameters())
        if sys.version_info >= (3, 15) and isinstance(value, types.LazyImportType):
            # Pickle the imported object in place of an unresolved `lazy import`.
            return itemgetter(0), ((value.resolve(),),)
        if isinstance(value, ModuleType):
            self._register_module(value.__name__)
        elif isinstance(value, FunctionType | type):
            self._register_module(value.__module__)
        try:
            reduction = super().reducer_override(value)
        except NameError:
            # cloudpickle evaluates a function's annotations, which may name TYPE_CHECKING imports.
            reduction = super().reducer_override(_copy_without_annotations(value))
        match reduction:
            # The pickle protocol defines the sixth item of a reduction as its state setter.
            case (*items, set_state) if isinstance(value, type) and len(items) == 5:
                return *items, partial(_set_class_state, _get_process_key(), set_state)
        return reduction

    def _register_module(self, name: str) -> None:
        module = sys.modules.get(name)
        is_source = str(getattr(module, "__file__", "")).endswith(".py")
        if (
            is_source
            and is_user_module(name)
            and name not in cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self._registrations.callback(cloudpickle.unregister_pickle_by_value, module)


def _copy_without_annotations(function: FunctionType) -> FunctionType:
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )
    copy.__dict__.update(function.__dict__)
    return copy


def _rebuild_cached_function(
    function: Callable[..., Any], cache_parameters: dict[str, Any]
) -> Callable[..., Any]:
    return lru_cache(**cache_parameters)(function)


def _set_class_state(
    sender_key: str, set_state: Callable[[type, Any], object], cls: type, state: Any
) -> None:
    """Set an unpickled class's attributes, except in the process that pickled it.

    There `cls` is the user's original class. Setting its state would replace its methods with
    copies, which no longer share the globals of the user's module.
    """
    if sender_key != _get_process_key():
        set_state(cls, state)


def _get_process_key() -> str:
    return f"{_IMPORT_ID}-{os.getpid()}"

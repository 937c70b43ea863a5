"""Keeps an entry's translation in the cache, so that a later run neither reads its PTX nor compiles anything."""

import io
import pickle
from collections.abc import Callable

from .codegen.kernel import Translation
from .llvm.jit import Cache, cache_key
from .variables import DYNAMIC_SHARED, RESERVED_SHARED, ModuleVariables


def stored_translation(
    key: str, translate: Callable[[], Translation], variables: ModuleVariables, cache: Cache | None
) -> Translation:
    if cache is None:
        return translate()
    # These are compared by identity, and belong to the program and not to one entry.
    outside = [variables, DYNAMIC_SHARED, RESERVED_SHARED, *variables.by_name.values()]
    numbers = {id(each): number for number, each in enumerate(outside)}

    class Writer(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return numbers.get(id(value))

    class Reader(pickle.Unpickler):
        def persistent_load(self, number: int) -> object:
            return outside[number]

    def pickled() -> bytes:
        Writer(stream := io.BytesIO()).dump(translate())
        return stream.getvalue()

    translation: Translation = Reader(io.BytesIO(cache(cache_key(key), pickled))).load()
    for variable in translation.layout.named:
        variables.address_of(variable)
    return translation

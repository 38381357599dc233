"""Arguments of a sampler that can be read afterwards, but not changed."""

from typing import TYPE_CHECKING, Generic, TypeVar

Value = TypeVar("Value")


class Setting(Generic[Value]):
    """An attribute that is assigned once. Saved states depend on it, so a change is refused."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self.__doc__ = f"The argument `{name}`. It cannot be changed once the sampler is made."

    # With no `__get__` at run time, reading finds the value in the instance's own dict.
    if TYPE_CHECKING:

        def __get__(self, sampler: object, owner: type | None = None) -> Value: ...

    def __set__(self, sampler: object, value: Value) -> None:
        if vars(sampler).setdefault(self._name, value) != value:
            raise AttributeError(
                f"A sampler's {self._name} cannot be changed. "
                f"Make a new {type(sampler).__name__} with {self._name}={value!r}."
            )

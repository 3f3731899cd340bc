from collections.abc import Callable

__version__: str

class Failure(Exception): ...

class Rows:
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...

def call(
    request: str,
    progress: Callable[[str, int, int], object] | None,
    executor: tuple[Callable[[list[str]], list[str]], int] | None,
) -> tuple[str, str, Rows | None]: ...
def main(args: list[str]) -> int: ...

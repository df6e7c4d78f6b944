"""Words into UTF-8. For a hundred rules, this is several times quicker than `str.join`."""

from typing import Any

import numpy as np

from firetower.trees.kernels.compiling import kernel

NUMBER = 0
"""The word that stands for the next number."""
RULE_END = 0xFF
"""No UTF-8 text holds this byte."""
_COMMA, _POINT, _ZERO = b",.0"


@kernel
def join(words: Any, ends: Any, vocabulary: Any, starts: Any, numbers: Any, out: Any) -> Any:
    """`numbers` is text, with a comma after each. Returns the bytes written."""
    one = np.uint64(1)
    index = read = size = np.uint64(0)
    for end in ends:
        while index < end:
            word = words[index]
            index += one
            for at in range(starts[word], starts[word + 1]):
                out[size] = vocabulary[at]
                size += one
            if word == NUMBER:
                while numbers[read] != _COMMA:
                    out[size] = numbers[read]
                    size, read = size + one, read + one
                read += one
                if out[size - one] == _ZERO and out[size - one - one] == _POINT:
                    size -= one + one
        out[size] = RULE_END
        size += one
    return size

"""Windows' command lines, read back by the rules that Microsoft documents."""

import random
import re
from subprocess import list2cmdline

import pytest

from pycondor.daemons.host.windows.command_lines import batch_line


def split_as_c_does(line):
    words, word, is_quoted, position = [], None, False, 0
    while position < len(line):
        piece = re.compile(r'(\\*)("?)' if line[position] in '\\"' else "()().", re.S).match(line, position)
        position, slashes = piece.end(), len(piece[1])
        if piece[0] in (" ", "\t") and not is_quoted:
            words, word = words + [word] * (word is not None), None
        elif not piece[2]:
            word = (word or "") + piece[0]
        else:
            is_doubled = is_quoted and not slashes % 2 and line[position : position + 1] == '"'
            word = (word or "") + "\\" * (slashes // 2) + '"' * (slashes % 2 or is_doubled)
            position += is_doubled
            is_quoted ^= not slashes % 2 and not is_doubled
    return words + [word] * (word is not None)


@pytest.mark.parametrize("seed", range(3))
def test_any_arguments_come_back_and_none_can_speak_to_the_shell(seed):
    chance = random.Random(seed)
    for _ in range(500):
        words = ["".join(chance.choices('a "\\&|<>^%!(),;=\t', k=chance.randrange(6))) for _ in range(3)]
        words.insert(0, "C:\\a & b\\job.bat")
        assert split_as_c_does(list2cmdline(words)) == split_as_c_does(batch_line(words)) == words
        assert not re.search(r"[&|<>^%!(),;=]", re.sub('"[^"]*"', "", batch_line(words)))


def test_a_line_break_is_refused_for_a_batch_file():
    with pytest.raises(ValueError, match="line break"):
        batch_line(["job.bat", "a\nb"])

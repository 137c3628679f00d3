"""Expressions that end alike share the work on that end, and must read as they would alone."""

from random import Random

import pytest

from pycondor.classad import ClassAd, ClassAdSyntaxError, Expr
from pycondor.classad.expr import from_tree
from pycondor.classad.parser import parse_expression
from tests.effort import rounds

AD = ClassAd({"a": True, "b": False, "n": 3})
PIECES = ["(a)", "(b)", "(n > 2)", "a", "((a) && (b))", "(a) || (b)", '(") && (" == "")', "(a ? b : a)"]
ODDITIES = ["(", ")", '"', "//", "/*", "*/", "\n", " ? a : ", " || ", '\\"', "'"]


def outcome(read):
    try:
        expr = read()
    except ClassAdSyntaxError as error:
        return str(error)
    return str(expr), expr._tree.height, expr._tree.steps, expr.evaluate(AD)


@pytest.mark.parametrize("old_syntax", [False, True])
def test_a_chain_of_clauses_reads_as_the_parser_alone_reads_it(old_syntax):
    random = Random(1)
    for _ in range(rounds(1500)):
        text = " && ".join(random.choices(PIECES, k=random.randint(1, 5)))
        for _ in range(random.randrange(3)):
            place = random.randint(0, len(text))
            text = text[:place] + random.choice(ODDITIES) + text[place:]
        alone = outcome(lambda text=text: from_tree(parse_expression(text, old_syntax)))
        assert outcome(lambda text=text: Expr.parse(text, old_syntax=old_syntax)) == alone, text


def test_requirements_that_differ_in_their_first_clause_share_the_others():
    one, other = (Expr.parse(f"(n == {number}) && (a) && (b)") for number in (1, 2))
    assert one._tree.children[-1] is other._tree.children[-1]

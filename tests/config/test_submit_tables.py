"""`queue from` a .csv or .tsv file."""

import csv
import io
import random

import pytest

from pycondor.config.job_text import job_arguments
from tests.effort import rounds

ARGUMENTS = "arguments = \"'$(s)' '$(label)' '$(alpha)'\"\n"
ROWS = [["s1", "cold shock", "0.1"], ["s2", "", "2"]]
HEADED = "s,label,alpha\ns1,cold shock,0.1\ns2,,2\n"


def read(folder, content, queue="s,label,alpha from", name="t.csv", commands=ARGUMENTS):
    folder.write(name, content)
    _, jobs, warnings = folder.submit(f"{commands}queue {queue} {name}")
    return [job_arguments(job) for job in jobs], warnings


WITHOUT_HEADER = {
    "plain": "s1,cold shock,0.1\ns2,,2\n",
    "quoted": '"s1","cold shock","0.1"\r\n"s2","","2"',
    "aligned by hand": 's1 , "cold shock", 0.1\ns2 ,             , 2\n',
    "semicolons": "s1;cold shock;0.1\ns2;;2\n",
    "tabs": "s1\tcold shock\t0.1\ns2\t\t2\n",
    "a stated separator": "sep=|\ns1|cold shock|0.1\ns2||2\n",
    "empty rows and columns": ",,,,\n,s1,cold shock,0.1,\n\n,s2,,2,\n,,,,\n",
}
WITH_HEADER = {
    "a header": HEADED,
    "a byte order mark": "\ufeff" + HEADED,
    "another order": "Alpha;S;LABEL\n0.1;s1;cold shock\n2;s2;\n",
    "spare columns": ",s,note,label,alpha\n0,s1,x,cold shock,0.1\n1,s2,y,,2\n",
    "a title": "Heat, cold and dark,,\nLabel\n" + HEADED,
    "a title as wide as the table": "Lab,7,May\n\n" + HEADED,
    "a stated separator and a title": "sep=;\nRun 4\n" + HEADED.replace(",", ";"),
    "two files joined": "s,label,alpha\ns1,cold shock,0.1\n\ufeffs,label,alpha\ns2,,2\n",
}


@pytest.mark.parametrize("form", WITHOUT_HEADER | WITH_HEADER)
@pytest.mark.parametrize("name", ["t.csv", "T.TSV"])
def test_a_table_reads_the_same_however_it_is_saved(folder, form, name):
    assert read(folder, (WITHOUT_HEADER | WITH_HEADER)[form], name=name) == (ROWS, [])


@pytest.mark.parametrize("form", WITH_HEADER)
def test_a_header_gives_the_variables(folder, form):
    assert read(folder, WITH_HEADER[form], "from") == (ROWS, [])


def test_a_heading_with_blanks_and_brackets_gives_a_plain_name(folder):
    commands = "arguments = $(sample_id) $INT(dose_mg,%03d)\n"
    for queue in ("from", "dose_mg, sample_id from"):
        assert read(folder, "Sample ID,Dose (mg)\na,5\n", queue, commands=commands) == ([["a", "005"]], [])


def test_one_variable_takes_its_column(folder):
    assert read(folder, HEADED, "alpha from", commands="arguments = $(alpha)\n") == ([["0.1"], ["2"]], [])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('Samples for May\ns\n"a,b"\nc\n', ["a,b", "c"]),
        ("sep=;\na;b\n", ["a;b"]),
        ("a,1\nb,2\n", ["a,1", "b,2"]),
    ],
)
def test_one_variable_takes_a_lone_column_or_else_the_whole_row(folder, content, expected):
    jobs, warnings = read(folder, content, "s from", commands="arguments = $(s)\n")
    assert (jobs, warnings) == ([[each] for each in expected], [])


def test_tabs_after_commas_only_align(folder):
    assert read(folder, "s1,\tcold shock,\t0.1\ns2,\t,\t2\n") == (ROWS, [])


def test_a_column_may_be_a_command(folder):
    folder.write("t.csv", "arguments,request_memory,+Size\n-n 1,2GB,5\n")
    _, (job,), warnings = folder.submit("queue from t.csv")
    assert (job_arguments(job), job["RequestMemory"], job["Size"], warnings) == (["-n", "1"], 2048, 5, [])


@pytest.mark.parametrize(
    ("content", "queue"),
    [
        (HEADED, "s,label,alpha from [1:]"),
        (HEADED, "from [1:]"),
        ("Run 4\n" + HEADED, "s,label,alpha from [2:]"),
        (HEADED.replace("s,label,alpha", "Sample,Treatment,Rate"), "s,label,alpha from [1:]"),
        (HEADED.replace("s,label,alpha", "Run 4"), "s,label,alpha from [1:]"),
        (HEADED + "s3,x,3\n", "s,label,alpha from [1:3]"),
    ],
)
def test_a_slice_that_skips_the_header_loses_no_row(folder, content, queue):
    assert read(folder, content, queue) == (ROWS, [])


def test_rows_are_numbered_from_the_data_or_as_the_slice_counts(folder):
    commands = "arguments = $(Row) $(s)\n"
    assert read(folder, HEADED, "from", commands=commands)[0] == [["0", "s1"], ["1", "s2"]]
    assert read(folder, HEADED, "from [2:]", commands=commands)[0] == [["2", "s2"]]


@pytest.mark.parametrize(
    ("content", "queue", "also"),
    [
        ("a,b c\nd,e\n", "from", ""),
        ("x,y\na,b c\nd,e\n", "from [1:]", ""),
        ("x,y\na,b c\nd,e\n", "from", "$(x)"),
    ],
)
def test_item_is_the_whole_row(folder, content, queue, also):
    commands = f"arguments = \"'$(Item)'\"\ndescription = {also}\n"
    assert read(folder, content, queue, commands=commands) == ([["a,b c"], ["d,e"]], [])


def test_other_lists_keep_htcondors_rule(folder):
    expected = [["s1", "cold", "shock,0.1"]]
    assert read(folder, "s1,cold shock,0.1", name="t.txt") == (expected, [])
    assert read(folder, "s1 cold 0.1", name="t.csv") == ([["s1", "cold", "0.1"]], [])


def test_a_cell_is_literal_in_every_command(folder):
    folder.write("t.csv", 'n,label\n1,"cost $(5) of O\'Brien\'s 3"" disk\\"\n')
    label = "cost $(5) of O'Brien's 3\" disk\\"
    _, (job,), warnings = folder.submit(
        "arguments = \"--label '$(label)'\"\noutput = $(n)-$SUBSTR(label,0,9)\n"
        '+Label = "$(label)"\nqueue from t.csv'
    )
    assert (job_arguments(job), job["Label"], warnings) == (["--label", label], label, [])
    assert job["Out"] == "1-cost $(5)"


WARNINGS = [
    ("s1,cold shock,0.1\ns2,a,b,2\n", "t.csv:2: 's2,a,b,2' has too many fields"),
    ("Run 4\ns1,cold shock,0.1\n", "t.csv:1: 'Run 4' has too few fields"),
    ('s1,a,0.1\ns2,"b,2\n', "t.csv:2: a quoted cell never closes"),
    ("Sample,Treatment,Rate\ns1,a,0.1\n", "t.csv:1: 'Sample,Treatment,Rate' becomes a job, but looks like a"),
    ("Name,Kind,Rate\ns1,a,low\n", "t.csv:1: 'Name,Kind,Rate' becomes a job, but looks like a heading"),
    ("Run four,,\ns1,a,0.1\ns2,b,2\n", "t.csv:1: 'Run four,,' becomes a job. If it is a title"),
    (HEADED + "Total,,2.1\n", "t.csv:4: 'Total,,2.1' becomes a job"),
    ("s,label,alpha\n,,mg\ns1,a,0.1\n", "t.csv:2: ',,mg' becomes a job. If it holds units"),
    (HEADED + "#s3,a,3\n", "t.csv:4: '#s3,a,3' becomes a job"),
    (HEADED + "s3,3\n", "t.csv:4: this row has 2 cells"),
    (HEADED + "s3,a,#DIV/0!\n", "t.csv:4: 's3,a,#DIV/0!' has a formula's error"),
    ("id,kind,rate\ns1,a,low\ns2,b,0.1\n", "t.csv:1: 'id,kind,rate' becomes a job. If it is a header"),
    ("id,read1,read2\nx,a.fq,b.fq\n", "t.csv:1: 'id,read1,read2' becomes a job, but looks like a heading"),
    ("Runs,,\ns1,a,0.1\ns2,b,2\n", "t.csv:1: 'Runs,,' becomes a job. If it is a title"),
    ("s1|cold shock|0.1\n", "t.csv:1: rows are split at blanks. If | separates the cells"),
    ("s1;a;0,1\n", "t.csv:1: 's1;a;0,1' has a number with a comma"),
]


@pytest.mark.parametrize(("content", "expected"), WARNINGS)
def test_a_doubtful_row_is_pointed_out(folder, content, expected):
    (warning,) = read(folder, content, commands="description = $(s) $(label) $(alpha)\n")[1]
    assert warning.startswith(expected)


@pytest.mark.parametrize("row", ["Subtotal,,7", "Second batch,,", "#s3,a,3", "s3,a,#N/A", 's3,a,"0,5"'])
def test_a_doubtful_row_is_found_in_the_middle_of_a_long_table(folder, row):
    half = "s,a,1\n" * 150
    (warning,) = read(folder, f"s,label,alpha\n{half}{row}\n{half}")[1]
    assert warning.startswith(f"t.csv:152: '{row}'")


def test_a_first_row_of_words_is_data_if_one_of_them_recurs(folder):
    assert read(folder, "a,cold,low\nb,cold,high\n") == ([["a", "cold", "low"], ["b", "cold", "high"]], [])


def test_a_refusal_says_why_the_file_was_not_read_as_a_table(folder):
    folder.write("t.csv", 'Run 4\ns1,"heat, then cold",1\n')
    refusal = folder.refusal(f"{ARGUMENTS}queue s,label,alpha from t.csv")
    assert "t.csv:1: 'Run 4' has too few fields for a table" in refusal


@pytest.mark.parametrize(
    ("content", "queue", "commands", "expected"),
    [
        (HEADED, "from [:2]", ARGUMENTS, "a slice counts this header"),
        (HEADED, "from", "arguments = $(s) $(label)\n", "'cold shock' for a job, which makes 2 arguments"),
        ("s,dose (mg)\na,1\n", "from", "arguments = $(s) $(dose)\n", "Use one of s, dose_mg"),
        ("s,error\na,0.5\n", "from", "arguments = $(s)\n", "the column error sets the submit command"),
        ("s,cluster\na,3\n", "from", "log = $(s).$(Cluster)\n", "the column cluster hides the macro"),
        ("a,b\nc,d\n", "from", "", "nothing uses its columns (a, b)"),
        ("a,1\nc,2\n", "from", "arguments = $(name)\n", "no header names the columns"),
        ("alpha,x,y\n0.1,a,b\n", "s,label,alpha from [1:]", ARGUMENTS, "the columns are taken in order"),
    ],
)
def test_a_doubtful_use_of_a_table_is_pointed_out(folder, content, queue, commands, expected):
    (warning,) = read(folder, content, queue, commands=commands)[1]
    assert expected in warning


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (HEADED + "s3,a,b,3\n", "t.csv:4: 's3,a,b,3' has 4 cells, but the header has 3"),
        (HEADED + "Exported on Monday\n", "t.csv:4: 'Exported on Monday' has 1 of the header's 3 cells"),
        (HEADED + 's3,"a,3\ns4,b,4\n', "t.csv:4: a quoted cell never closes"),
        (HEADED + f"s3,{'x' * 200_000},3\n", "t.csv:4: a cell is over 131,072 characters"),
        ("s,label,alpha,Label\na,b,1,c\n", "t.csv:1: two columns are called label"),
        ("alpha,lable,s\n1,b,a\n", "t.csv:1: the header 'alpha,lable,s' has no column label"),
        (HEADED + "alpha,s,label\n3,s3,a\n", "t.csv:4: the header comes again, in another order"),
        ("s0,a,1\n" + HEADED, "t.csv:2: 's,label,alpha' looks like a header, but the rows above"),
        ("a;1,5;2,5\n", "t.csv:1: 'a;1,5;2,5' may be split at commas or at semicolons"),
    ],
    ids=lambda value: value[-20:],
)
def test_an_ambiguous_table_is_refused_with_its_line(folder, content, expected):
    folder.write("t.csv", content)
    assert folder.refusal(f"{ARGUMENTS}queue s,label,alpha from t.csv").startswith(expected)


PIECES = ["a", "Z", "7", " ", ",", ";", "\t", '"', "'", "\n", "\\", "$(s)", "$x", "#", "é", "\u200b", "="]


@pytest.mark.parametrize("seed", range(4))
def test_random_tables_read_back_cell_for_cell(folder, seed):
    chance = random.Random(seed)
    for _ in range(rounds(40)):
        quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        separator = chance.choice(",;\t")
        rows = [
            [f"s{n}", *("".join(chance.choices(PIECES, k=chance.randrange(5))) for _ in "ab")]
            for n in range(chance.randrange(1, 6))
        ]
        if quoting == csv.QUOTE_MINIMAL:  # Blanks around a cell count only inside quotes.
            rows = [[cell.strip() for cell in row] for row in rows]
        text = io.StringIO()
        ending = chance.choice(["\n", "\r\n"])
        writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending)
        has_header = chance.random() < 0.7
        if not has_header or chance.random() < 0.2:
            text.write(f"sep={separator}{ending}")
        if has_header:
            order = chance.sample(range(3), 3)
            writer.writerows([["The title"]] * chance.randrange(2))
            writer.writerows([row[at] for at in order] for row in [["S", "Label", "alpha"], *rows])
        else:
            writer.writerows(rows)
        content = text.getvalue().encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"]))
        queue = "from" if has_header and chance.random() < 0.5 else "s,label,alpha from"
        assert read(folder, content, queue, chance.choice(["t.csv", "t.tsv"]))[0] == rows, text.getvalue()

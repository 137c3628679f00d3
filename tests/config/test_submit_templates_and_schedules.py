"""`use template`, `queue from table`, cron schedules, missing folders, and what URLs require of a machine."""

import datetime
import random

import pytest

from pycondor.config.cron import FIELDS, next_start, parse_field
from pycondor.config.processor import attributes_for

TEMPLATES = """
SUBMIT_TEMPLATE_NAMES = Big, Loop, Sweep
SUBMIT_TEMPLATE_Big @=end
    if ! $(1?)
        error : Big needs a size
    endif
    request_memory = $(1)
    arguments = $(2:none) $(0#) $(3+)
@end
SUBMIT_TEMPLATE_Loop = use template : Loop
SUBMIT_TEMPLATE_Sweep = queue x in ($(0))
SUBMIT_TEMPLATE_Unlisted = hold = true
"""


def test_a_template_takes_arguments(folder, configure):
    folder.config = configure(TEMPLATES)
    (job,) = folder.submit("use template : big(2GB)\nqueue").jobs
    assert (job["RequestMemory"], job["Args"]) == (2048, "none 1")
    jobs = folder.submit("USE Template : Big(1, $(x), c, d)\nqueue x in (a, b)").jobs
    assert [job["Args"] for job in jobs] == ["a 4 c,d", "b 4 c,d"]
    for line, words in {
        "template : Big": "Big needs a size",
        "template : Swep": "Did you mean",
        "template : Unlisted": "SUBMIT_TEMPLATE_NAMES",
        "template : Loop": "uses itself",
        "template : Sweep(a)": "queue cannot be in",
        "ROLE : Execute": "use template : NAME",
    }.items():
        assert words in (said := folder.refusal(f"use {line}\nqueue")) and "job.sub" in said


@pytest.mark.parametrize(
    ("statement", "text"),
    [
        ("from table t.txt", "a,b\n1,x y\n2,z\n"),
        ("from TABLE t.txt", "\ufeffA;B\r\n1;x y\r\n\r\n2;z\r\n"),
        ("a, b from table t.txt", "1,x y\n2,z\n"),
        ("b, a from table(header=0) t.txt", "a,c,b\n1,,x y\n2,,z\n"),
        ("from table(sep=|, header=1, skip=1) t.txt", "title\na|b\nunits|units\n1| x y\n2|z\n"),
        ("a, b from table(standard) t.txt", "1 x y\n2, z\n"),
        ("from table(csv) [1:] t.txt", 'a,b\n0,no\n1,"x y"\n2,z\n'),
        ("a, b from table(csv) [0:] t.txt", "a,b\n1,x y\n2,z\n"),
        ("from table [0:2] t.txt", "a;b\n1;x y\n2;z\n3;no\n"),
        ("from table (\na,b\n1,x y\n2,z\n)", ""),
    ],
)
def test_queue_from_table(folder, statement, text):
    folder.write("t.txt", text)
    jobs = folder.submit(f'+Row = "$(a)/$(b)"\nqueue {statement}').jobs
    assert [job["Row"] for job in jobs] == ["1/x y", "2/z"]


def test_a_faulty_table_is_refused(folder):
    folder.write("t.txt", "a,b\n1,2,3\n")
    for statement, words in {
        "from table(badopt=5) t.txt": "no option of a table",
        "from table(header=9) t.txt": "no row 9",
        "c from table(header=0) t.txt": "one column named 'c'",
        "from table(csv) t.txt": "more cells than the header",
        "from table absent": "absent",
    }.items():
        assert words in folder.refusal(f"queue {statement}")


def test_missing_folders_are_created_only_by_a_submit_that_is_sound(folder):
    text = (
        'output = $(Cluster)/$(Process)/out\nlog = logs/log\ntransfer_output_remaps = "a = r/s/"\nqueue 2\n'
    )
    folder.submit(text, dry_run=True)
    folder.refusal(f"{text}request_memory = 1,5GB\nqueue")
    assert not [path for path in folder.path.iterdir() if path.is_dir()]
    folder.submit(text)
    assert all((folder.path / name).is_dir() for name in ("7/0", "7/1", "logs", "r/s"))


def test_urls_ask_for_a_plugin_unless_the_job_brings_one(folder):
    text = "transfer_input_files = osdf://a/b, own://c/d\noutput_destination = s3://b/x"
    (job,) = folder.submit(f"{text}\ntransfer_plugins = own=a.sh\nqueue").jobs
    needs = str(job["Requirements"])
    assert '"osdf"' in needs and '"s3"' in needs and '"own"' not in needs and "HasJobTransferPlugins" in needs
    assert (job["ShouldTransferFiles"], job["TransferInput"]) == ("YES", "osdf://a/b,own://c/d,a.sh")


def test_jobs_may_not_send_to_one_url(folder):
    for lines in (
        "output_destination = s3://b\ntransfer_output_files = r",
        'transfer_output_remaps = "r = s3://b/"',
    ):
        assert "jobs 0 and 1 both send" in folder.refusal(f"{lines}\nqueue 2")
        assert folder.submit(f"{lines.replace('//b', '//b$(Process)')}\nqueue 2").warnings == []
    assert "replace each other" in folder.submit("output_destination = s3://b\nqueue 2").warnings[0]


@pytest.mark.parametrize("seed", range(30))
def test_a_schedule_gives_the_first_minute_that_it_allows(seed):
    rng = random.Random(seed)
    forms = ["*", "*/2", "{0}-{1}", "{0},{1}", "{0}-{1}/2", "{0}/3"]
    fields = {
        name: rng.choice(forms).format(*sorted(rng.randint(least, min(most, 28)) for _ in range(2)))
        for name, (least, most) in FIELDS.items()
    }
    minutes, hours, days, months, weekdays = (parse_field(*each) for each in fields.items())
    moment = datetime.datetime(2027, rng.randint(1, 12), rng.randint(1, 28), rng.randrange(24), 30)
    start = datetime.datetime.fromtimestamp(next_start(fields, moment.timestamp()))

    def is_its_day(day):
        fits = day.day in days, day.isoweekday() in weekdays or day.isoweekday() % 7 in weekdays
        is_either = "*" not in (fields["CronDayOfMonth"], fields["CronDayOfWeek"])
        return day.month in months and (any(fits) if is_either else all(fits))

    while not (is_its_day(moment := moment + datetime.timedelta(minutes=1)) and moment.hour in hours):
        moment = moment.replace(minute=59)
    while moment.minute not in minutes or moment.hour not in hours or not is_its_day(moment):
        moment += datetime.timedelta(minutes=1)
    assert start == moment


def test_a_schedule_that_never_comes_is_refused(folder):
    assert "no day that exists" in folder.refusal("cron_day_of_month = 30\ncron_month = 2\nqueue")
    assert "Remove one" in folder.refusal("cron_hour = 1\ndeferral_time = 5\nqueue")


def test_a_processor_has_the_highest_level_whose_features_it_all_has():
    second = {"cx16", "lahf_lm", "popcnt", "sse4_1", "sse4_2", "ssse3"}
    assert attributes_for({"avx2"}) == {"Microarch": "x86_64-v1", "has_avx2": True}
    assert attributes_for(second | {"avx", "avx512f"})["Microarch"] == "x86_64-v2"

from pycondor.protocol.transfer import returned_files
from pycondor.protocol.transfer.returned_files import Fingerprint, ReturnedFiles, Writer

ROW, VERSION = "Which job of a cluster", returned_files.FORMAT
REFUSAL = "a later pycondor wrote"

FIRST, SECOND = Writer(0, "7.0-1-abcdef"), Writer(1, "7.1-2-123456")
RESULT = Fingerprint("/work/result", 11, 5, 1_800_000_000_000_000_000)
RENAMED = Fingerprint("/work/result.proc1", 12, 6, 1_800_000_001_000_000_000)


def make(folder):
    record = ReturnedFiles(str(folder))
    record.add(FIRST, [RESULT])
    with open(folder / "returned-files", "ab") as file:
        file.write(b'{"format": 1, "proc": 1, "att')  # As a crash may leave it.
    record.add(SECOND, [RENAMED], {RESULT.path: RENAMED.path})


def check(folder):
    record = ReturnedFiles(str(folder))
    assert (record.writer_of(RESULT), record.writer_of(RENAMED)) == (FIRST, SECOND)
    assert record.writer_of(RESULT._replace(inode=99)) == record.writer_of(RESULT._replace(size=9)) == FIRST
    assert record.writer_of(RESULT._replace(inode=99, size=9)) is None
    assert record.renamed_for(SECOND.attempt) == {RESULT.path: RENAMED.path}


def make_too_new(folder):
    path = folder / "returned-files"
    path.write_bytes(path.read_bytes().replace(b'"format": 1', b'"format": 9999'))

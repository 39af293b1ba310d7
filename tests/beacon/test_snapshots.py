import pytest
from hypothesis import given
from hypothesis import strategies as st

from instar_adapters.snapshots import FileTail
from instar_proto.beacon import snapshot_changed
from instar_proto.beacon._snapshot import excerpt


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ("up 1h5m", "up 2d3h15m", False),
        ("5 mins left", "1 hr 2 secs left", False),
        ("at 9:05 p.m. CET", "at 10:15 a.m. CEST", False),
        ("10:00:00 +0100 idle", "11:10:00 +0200 idle", False),
        ("2031-03-04 10:00:00,123 idle", "2031-03-05 10:10:00,999 idle", False),
        ("[00:12<01:30] wait", "[10:12<11:30] wait", False),
        ("- waiting...", "\\ waiting.", False),
        ("waiting... |", "waiting.", False),
        ("a\x07b\x1b]8;;x\x1b\\", "ab", False),
        ("10:00 PASS", "10:10 FAIL", True),
        ("10:00 GET /", "10:10 POST /", True),
        ("a | b", "a / b", True),
        ("run....", "run.....", True),
        ("v1.2s", "v1.3s", True),
        ("3 steps", "4 steps", True),
        ("port 127.0.0.1:8080", "port 127.0.0.1:8081", True),
        ("took 5s", "took", True),
    ],
)
def test_comparison(before, after, changed):
    assert snapshot_changed(before, after) is changed


@given(st.text(st.sampled_from("\x1b[]\r\n\t .:1ms|a…⠋\ud800\0")))
def test_no_text_differs_from_itself(text):
    assert not snapshot_changed(text, text)


@pytest.mark.parametrize("piece", ["1", "1s", "1.", "\x1b]", "\x1b[", " ", "1:11 ", "a.", "| "])
def test_a_huge_line_is_compared(piece):
    assert snapshot_changed("", piece * 300_000 + " x")


def test_an_excerpt_is_redacted_before_it_is_cut():
    key = "-----BEGIN PRIVATE KEY-----\n" + "MIIsecret\n" * 900 + "-----END PRIVATE KEY-----"
    assert excerpt(f"{key}\npassword=\x1b[1mhunter22") == "[redacted]\npassword=[redacted]"
    assert excerpt("é" * 5000 + "!") == "é" * 2047 + "!"


def test_a_long_poll_log_is_unchanged_wherever_its_tail_is_cut(tmp_path):
    path = tmp_path / "poll.log"
    polls = "10:00:00 no reply yet\n" * 5000
    path.write_text(polls)
    before = FileTail(path)()
    for seconds in (1, 22, 333):
        path.write_text(polls + f"{seconds}s no reply yet\n")
        assert not snapshot_changed(before, FileTail(path)())
    path.write_text(polls + "replied")
    assert snapshot_changed(before, FileTail(path)())


def test_a_bom_crlf_or_stray_byte_does_no_harm(tmp_path):
    path = tmp_path / "job.log"
    path.write_bytes(b"\xef\xbb\xbfone\r\ntwo \xff\r\n")
    assert not snapshot_changed("one\ntwo \ufffd", FileTail(path)())


def test_a_progress_bar_that_ends_in_cr_is_seen(tmp_path):
    path = tmp_path / "job.log"
    path.write_bytes(b"10%\r20%\r")
    before = FileTail(path)()
    path.write_bytes(b"10%\r20%\r30%\r")
    assert snapshot_changed(before, FileTail(path)())

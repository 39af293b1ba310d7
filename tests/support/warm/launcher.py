"""Has the server run a program, and stands for it until it ends."""

# `socket` and `signal` themselves would take longer to import than all the rest.
import _signal
import _socket
import marshal
import os
import struct
import sys


def launch(address, first_arguments):
    arguments = first_arguments + sys.argv[1:]
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(address)
    streams = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("3i", 0, 1, 2))
    server.sendmsg([b"\0"], [streams])
    server.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))  # noqa: PTH109
    with open(server.fileno(), closefd=False) as answers:
        pid = int(answers.readline())
        for number in (_signal.SIGINT, _signal.SIGTERM):
            _signal.signal(number, lambda number, _: os.kill(pid, number))
        os._exit(int(answers.read() or 1))  # A program that a signal has ended says nothing.

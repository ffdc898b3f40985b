"""What a container or a service manager takes from a process. None of it needs a privilege."""

import ctypes
import errno
import mmap
import os
import struct

LIBC = ctypes.CDLL(None, use_errno=True)
SET_SECCOMP, SET_NO_NEW_PRIVILEGES, SET_MDWE, GET_MDWE = 22, 38, 65, 66
OPEN, MMAP, MPROTECT, OPENAT = 2, 9, 10, 257
# Those that make, remove, rename or truncate a file or a folder, on x86-64.
CHANGES = (76, 82, 83, 84, 85, 86, 87, 88, 133, 258, 259, 263, 264, 265, 266, 316)


def prctl(*arguments):
    return LIBC.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0)[:5]))


def refuse(error, rules):
    """Each rule is a system call, an argument's place, and the bits that it may not all have."""
    load, mask, equals, answer = 0x20, 0x54, 0x15, 0x06
    fail, allow = 0x0005_0000, 0x7FFF_0000
    program = []
    for call, place, bits in rules:
        program += [(load, 0, 0, 0), (equals, 0, 4, call), (load, 0, 0, 16 + 8 * place)]
        program += [(mask, 0, 0, bits), (equals, 0, 1, bits), (answer, 0, 0, fail | error)]
    program.append((answer, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    assert prctl(SET_NO_NEW_PRIVILEGES, 1) == 0
    assert prctl(SET_SECCOMP, 2, ctypes.addressof(header)) == 0


def deny_write_execute_by_filter():
    """As systemd does on a kernel without PR_SET_MDWE."""
    both = mmap.PROT_WRITE | mmap.PROT_EXEC
    refuse(errno.EPERM, [(MMAP, 2, both), (MPROTECT, 2, mmap.PROT_EXEC)])


def deny_write_execute():
    """As systemd does on this kernel."""
    if prctl(SET_MDWE, 1) != 0:
        deny_write_execute_by_filter()


def has_mdwe():
    return prctl(GET_MDWE) >= 0


def make_everything_read_only():
    writes = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
    rules = [(call, place, flag) for call, place in ((OPEN, 1), (OPENAT, 2)) for flag in writes]
    refuse(errno.EROFS, rules + [(call, 0, 0) for call in CHANGES])


def stop_being_root():
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(65534)
        os.setuid(65534)

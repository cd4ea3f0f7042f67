"""A user's script that starts CUDA and then stalls on the host. The argument chooses how."""

import ctypes
import itertools
import queue
import signal
import sys
import threading
import time

cuda = ctypes.CDLL("libcuda.so.1")
never = queue.Queue()


def use_cuda():
    assert cuda.cuCtxSynchronize() == 0  # last call


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def batches():
    yield never.get()  # awaits a batch


def worker():
    never.get()  # awaits a task


def tief_größer(depth):
    return tief_größer(depth - 1) if depth else never.get()  # recurses


def starved():
    for _ in range(3):
        in_background(worker)
    in_background(tief_größer, 200)
    for _ in batches():  # loops over batches
        use_cuda()


def too_deep():
    sys.setrecursionlimit(30_000)
    for _ in range(3):
        in_background(tief_größer, 17_000)
    in_background(worker)
    while len(never.not_empty._waiters) < 4:
        time.sleep(0.01)
    print("all wait", flush=True)
    never.get()


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)  # computes


def computing():
    while True:
        fibonacci(18)  # keeps computing


def squares():
    yield from (number * number for number in range(1000))


def generating():
    while True:
        sum(squares())


def awaiting():
    import asyncio

    async def task():
        for _ in range(300):
            await asyncio.sleep(0)

    async def both():
        await asyncio.gather(task(), task())

    while True:
        asyncio.run(both())


def seems_to_have_returned():
    """Holds a frame of 3.10 as a reader may meet it: with no caller, and marked as returned."""
    frame, link, state = id(sys._getframe()), 24, 108
    ctypes.memset(frame + link, 0, 8)
    ctypes.memset(frame + state, 1, 1)
    print("unlinked", flush=True)
    time.sleep(20)


def keeps_the_gil():
    ticks = []

    def tick():
        ticks.extend(map(time.sleep, itertools.repeat(0.001)))  # wants the GIL back

    in_background(tick)
    while not ticks:
        time.sleep(0.001)
    ctypes.PyDLL("libc.so.6").sleep(20)  # sleeps with the GIL


def callback(library=ctypes.PyDLL):
    """The first callback is a C function, and keeps the second from starting before the wait."""
    driver, function = library("libcuda.so.1"), ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    driver.cuLaunchHostFunc(None, ctypes.CDLL("libc.so.6").usleep, ctypes.c_void_p(100_000))
    driver.cuLaunchHostFunc(None, function, None)  # queues the callback
    driver.cuStreamSynchronize(None)  # waits for the callback


def callback_fixed():
    callback(ctypes.CDLL)


def saves_a_checkpoint():
    time.sleep(1.2)  # pauses


def pauses():
    for turn in range(4):
        if turn:
            saves_a_checkpoint()
        use_cuda()


def starts_a_loader():
    time.sleep(0.5)


def pauses_then_loads():
    """Its first timeout ends just after the excused pause."""
    saves_a_checkpoint()
    saves_a_checkpoint()
    starts_a_loader()
    use_cuda()


def copies_a_checkpoint():
    use_cuda()
    time.sleep(1)


def hangs_after_a_checkpoint():
    copies_a_checkpoint()
    worker()


def serves():
    import asyncio

    async def handles_a_request():
        use_cuda()
        await asyncio.sleep(2.5)

    asyncio.run(handles_a_request())


def keeps_the_gil_from_nobody():
    """Beside the thread that wants the GIL, one stays in C, and mostly runs."""
    library = ctypes.CDLL(sys.argv[2])
    in_background(library.decode)
    keeps_the_gil()


def blocks_the_exit():
    threading.Thread(target=worker).start()


def loses_its_main_thread():
    in_background(worker)
    ctypes.CDLL("libc.so.6").pthread_exit(None)


def hangs_in_a_destructor():
    libc = ctypes.CDLL("libc.so.6")
    libc.on_exit(libc.pause, None)
    saves_a_checkpoint()


def locks_among_helpers():
    def take(lock):
        lock.acquire()  # awaits a lock

    held = threading.Lock()
    held.acquire()
    for depth in range(4):
        in_background(tief_größer, depth)
    in_background(take, held)
    worker()


def compresses():
    import zlib

    data = bytes(range(256)) * 100_000
    while True:
        zlib.compress(data)  # compresses


def launcher():
    time.sleep(1.2)


def steady():
    for _ in range(150):
        time.sleep(0.01)
        use_cuda()


def polls():
    """With epoll_wait, which fails if its thread is stopped."""
    libc = ctypes.CDLL("libc.so.6")
    print("epoll_wait:", libc.epoll_wait(libc.epoll_create1(0), ctypes.create_string_buffer(16), 1, 2500))


def closed():
    set_dumpable = 4
    ctypes.CDLL("libc.so.6").prctl(set_dumpable, 0, 0, 0, 0)
    never.get()


context = ctypes.c_void_p()
assert cuda.cuInit(0) == 0
if sys.argv[1] != "launcher":
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    use_cuda()
signal.alarm(10)
print("ready", flush=True)
globals()[sys.argv[1]]()  # runs the case

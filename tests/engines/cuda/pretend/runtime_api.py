"""CUDA's runtime, as CuPy wraps it. Each public function replaces CuPy's of the same name."""

import ctypes
import os
import time
from functools import partial

from cupy_backends.cuda.api import runtime

from . import machine, streams
from .machine import HOST, cards, current, error

_VERSION = 13000
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # attributes to which CuPy gives no name

# Devices


def getDeviceCount():
    return len(cards)


def getDevice():
    return current.device


def setDevice(device):
    if not 0 <= device < len(cards):
        raise error(machine.INVALID_DEVICE, f"There are {len(cards)} devices.")
    current.device = device


def deviceGetAttribute(attribute, device):
    card = cards[device]
    known = {
        _CAPABILITY_MAJOR: card.capability[0],
        _CAPABILITY_MINOR: card.capability[1],
        runtime.cudaDevAttrMultiProcessorCount: card.n_processors,
        runtime.cudaDevAttrMaxSharedMemoryPerBlock: 48 * 1024,
        runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin: card.shared_bytes,
        runtime.cudaDevAttrMaxThreadsPerBlock: 1024,
        runtime.cudaDevAttrWarpSize: 32,
    }
    if attribute not in known:
        raise error(machine.INVALID_VALUE, f"Attribute {attribute} is unknown.")
    return known[attribute]


def getDeviceProperties(device):
    card = cards[device]
    return {
        "name": b"pretend device, run by the CPU",
        "uuid": os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[device].encode() * 16,
        "major": card.capability[0],
        "minor": card.capability[1],
        "multiProcessorCount": card.n_processors,
        "totalGlobalMem": card.total_bytes,
        "maxThreadsPerBlock": 1024,
        "warpSize": 32,
    }


def deviceCanAccessPeer(device, peer):
    return False


def deviceSynchronize():
    machine.note("wait")
    for stream in streams.on_device(current.device):
        if stream.capture:
            stream.capture.refuse("Waiting for the device")
        stream.run()


def runtimeGetVersion():
    return _VERSION


def driverGetVersion():
    return _VERSION


# Memory


def memGetInfo():
    card = cards[current.device]
    return max(card.total_bytes - card.used_bytes, 0), card.total_bytes


def malloc(n_bytes):
    streams.refuse_in_strict_capture("Allocating")
    with machine.lock:
        return machine.allocate(n_bytes, current.device)


def mallocManaged(n_bytes, flags=None):
    streams.refuse_in_strict_capture("Allocating")
    with machine.lock:
        return machine.allocate(n_bytes, current.device, is_managed=True)


def hostAlloc(n_bytes, flags):
    streams.refuse_in_strict_capture("Allocating")
    with machine.lock:
        return machine.allocate(n_bytes, HOST)


def free(address):
    """As in CUDA, this waits for the device, whose work may still use the memory."""
    streams.refuse_in_strict_capture("Freeing")
    with machine.lock:
        owner = machine.owner_of(address)
        for device in range(len(cards)) if owner == HOST else [owner]:
            for stream in streams.on_device(device):
                stream.run()
        machine.release(address)


def freeHost(address):
    free(address)


def pointerGetMemoryType(address):
    if (allocation := machine.allocation_at(address)) is None:
        return runtime.memoryTypeUnregistered
    if allocation.owner == HOST:
        return runtime.memoryTypeHost
    return runtime.memoryTypeManaged if allocation.is_managed else runtime.memoryTypeDevice


def pointerGetAttributes(address):
    kind = pointerGetMemoryType(address)
    if kind in (runtime.memoryTypeDevice, runtime.memoryTypeManaged):
        return runtime.PointerAttributes(machine.owner_of(address), address, 0, kind)
    return runtime.PointerAttributes(-2, 0, address, kind)


def memcpyAsync(target, source, n_bytes, kind, handle):
    """Only pinned memory and devices are copied behind the host's back."""
    stream, owners = streams.find(handle), (machine.owner_of(source), machine.owner_of(target))
    route = " to ".join(HOST if owner is None else str(owner) for owner in owners)
    machine.note("copy", stream.handle, route, n_bytes, HOST in owners)
    if None in owners and stream.capture:
        stream.capture.refuse("Copying memory that is not pinned")
    if owners[0] is None:
        source = ctypes.string_at(source, n_bytes)
    stream.queue(partial(ctypes.memmove, target, source, n_bytes))
    if owners[1] is None:
        stream.run()


def memcpy(target, source, n_bytes, kind):
    memcpyAsync(target, source, n_bytes, kind, streams.LEGACY)
    if HOST in (machine.owner_of(target), machine.owner_of(source)):
        streamSynchronize(streams.LEGACY)


def memsetAsync(address, value, n_bytes, handle):
    stream = streams.find(handle)
    machine.note("fill", stream.handle, n_bytes=n_bytes)
    stream.queue(partial(ctypes.memset, address, value, n_bytes))


def memset(address, value, n_bytes):
    memsetAsync(address, value, n_bytes, streams.LEGACY)


# Streams


def streamCreateWithPriority(flags, priority):
    return streams.create(is_blocking=not flags & runtime.streamNonBlocking)


def streamDestroy(handle):
    streams.destroy(handle)


def streamGetFlags(handle):
    return runtime.streamDefault if streams.find(handle).is_blocking else runtime.streamNonBlocking


def streamSynchronize(handle):
    streams.find(handle).wait()


def streamQuery(handle):
    """Each question lets the stream take a step, so that a loop that polls comes to an end."""
    stream = streams.find(handle)
    if stream.capture:
        stream.capture.refuse("Asking whether the stream is done")
    stream.run(stream.n_done + 1)
    return machine.NOT_READY if stream.pending else 0


# Events


class _Event:
    stream = None
    n_works = 0  # that come before it in that stream
    seconds = 0.0

    def happen(self):
        self.seconds = time.perf_counter()

    def reach(self):
        if self.stream:
            self.stream.run(self.n_works)


_events: dict[int, _Event] = {}


def eventCreateWithFlags(flags):
    handle = next(machine.handles)
    _events[handle] = _Event()
    return handle


def eventDestroy(handle):
    del _events[handle]


def eventRecord(handle, stream_handle):
    event, stream = _events[handle], streams.find(stream_handle)
    if stream.capture:
        stream.capture.refuse("On this device, recording an event", machine.CAPTURED_EVENT)
    stream.queue(event.happen)
    event.stream, event.n_works = stream, stream.n_queued


def eventQuery(handle):
    """This runs nothing: CuPy asks after every upload, which would hide a missing wait."""
    event = _events[handle]
    return machine.NOT_READY if event.stream and event.stream.n_done < event.n_works else 0


def eventSynchronize(handle):
    machine.note("wait")
    _events[handle].reach()


def eventElapsedTime(first, second):
    return 1000 * (_events[second].seconds - _events[first].seconds)


def streamWaitEvent(stream_handle, handle, flags=0):
    event, stream = _events[handle], streams.find(stream_handle)
    if stream.capture:
        stream.capture.refuse("Waiting for work outside the graph")
    if event.stream:
        stream.queue(partial(event.stream.run, event.n_works))


# Graphs. One keeps the addresses that it recorded, and no array.

_graphs: dict[int, list] = {}


def streamBeginCapture(handle, mode=runtime.streamCaptureModeRelaxed):
    stream = streams.find(handle)
    if stream.capture or stream.handle == streams.LEGACY:
        raise error(machine.REFUSED_IN_CAPTURE, "This stream cannot begin a capture.")
    stream.capture = streams.Capture(mode == runtime.streamCaptureModeRelaxed)


def streamIsCapturing(handle):
    capture = streams.find(handle).capture
    if capture and not capture.is_valid:
        raise error(machine.CAPTURE_INVALIDATED, "An earlier call broke this capture.")
    return capture is not None


def streamEndCapture(handle):
    stream = streams.find(handle)
    capture, stream.capture = stream.capture, None
    if not (capture and capture.is_valid):
        raise error(machine.CAPTURE_INVALIDATED, "There is no sound capture to end.")
    graph = next(machine.handles)
    _graphs[graph] = capture.steps
    return graph


def graphInstantiate(graph):
    instance = next(machine.handles)
    _graphs[instance] = _graphs[graph]
    return instance


def graphLaunch(instance, handle):
    stream = streams.find(handle)
    if stream.capture:
        stream.capture.refuse("Launching a graph")
    machine.note("graph", stream.handle)
    for step in _graphs[instance]:
        stream.queue(step)


def graphDestroy(graph):
    del _graphs[graph]


def graphExecDestroy(instance):
    del _graphs[instance]

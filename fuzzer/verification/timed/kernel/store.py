"""The passed and waiting zones, packed and grouped by discrete state.

A zone's entries are packed several to a word, each below a spare bit. One subtraction then compares
them all: a spare bit is borrowed exactly where the other zone's entry is larger.
"""

from typing import Any

from numpy import int64, uint64

from fuzzer.verification.timed.kernel.jit import append, typed
from fuzzer.verification.timed.kernel.layout import (
    AT_MOST_ZERO,
    NONE,
    UNBOUNDED,
    Mark,
    Model,
    Store,
)
from fuzzer.verification.timed.kernel.structs import Words
from fuzzer.verification.timed.kernel.zones import copy

_SLOT_HEADER = 4
_MIXER = uint64(0x9E3779B97F4A7C15)


@typed
def _bucket(store: Store, key: Words) -> Words:
    """Where the key's state is, or belongs."""
    length, mixed = store.states.width - 1, uint64(0)
    for k in range(length):
        mixed = (mixed ^ uint64(key[k])) * _MIXER
        mixed ^= mixed >> uint64(32)
    position: Any = int64(mixed * _MIXER >> uint64(24))
    while True:
        bucket = store.buckets[position & (store.buckets.count - 1)]
        if bucket[0] == NONE:
            return bucket
        other, differences = store.states[bucket[0]].key, 0
        for k in range(length):
            differences |= other[k] ^ key[k]
        if differences == 0:
            return bucket
        position += 1


@typed
def intern(model: Model, store: Store) -> int:
    """The number of the discrete state in the memory."""
    key, word, shift, packed = store.key, 0, 0, 0
    for address in range(model.state_size):
        if shift + store.variable_bits[address] > 63:
            key[word], word, shift, packed = packed, word + 1, 0, 0
        packed |= (model.memory[address] - model.low[address]) << shift
        shift += store.variable_bits[address]
    key[word] = packed
    if 2 * store.states.count >= store.buckets.count:
        for _ in range(max(store.buckets.count, 64)):
            append(store.buckets)
        for k in range(store.buckets.count):
            store.buckets[k][0] = NONE
        for k in range(store.states.count):
            _bucket(store, store.states[k].key)[0] = k
    bucket = _bucket(store, key)
    if bucket[0] == NONE:
        bucket[0] = store.states.count
        state = append(store.states)
        state.first_slot = NONE
        copy(state.key, key, word + 1)
    return bucket[0]


@typed
def pack(model: Model, store: Store, zone: Words) -> None:
    n, bits, packed = model.n, store.zone_bits, store.packed
    middle = 1 << (bits - 2)
    word = shift = content = 0
    for i in range(n):
        for j in range(n):
            if i != j:
                if shift + bits > 64:
                    packed[word], word, shift, content = content, word + 1, 0, 0
                content |= (min(zone[i * n + j], middle - 1) + middle) << shift
                shift += bits
    packed[word] = content


@typed
def unpack_state(model: Model, store: Store, node: int) -> None:
    """Unpacks a node's discrete state into the memory."""
    slot = store.slots[store.nodes[node].slot]
    key, word, shift = store.states[slot.state].key, 0, 0
    for address in range(model.state_size):
        bits = store.variable_bits[address]
        if shift + bits > 63:
            word, shift = word + 1, 0
        model.memory[address] = (key[word] >> shift & (1 << bits) - 1) + model.low[address]
        shift += bits
    model.effort += model.state_size


@typed
def unpack_zone(model: Model, store: Store, node: int, zone: Words) -> None:
    n, bits, packed = model.n, store.zone_bits, store.slots[store.nodes[node].slot].zone
    middle, word, shift = 1 << (bits - 2), 0, 0
    for i in range(n):
        for j in range(n):
            bound = AT_MOST_ZERO
            if i != j:
                if shift + bits > 64:
                    word, shift = word + 1, 0
                bound = (packed[word] >> shift & 2 * middle - 1) - middle
                shift += bits
            zone[i * n + j] = UNBOUNDED if bound == middle - 1 else bound
    model.effort += n * n


@typed
def covers(store: Store, outer: Words, inner: Words) -> bool:
    guards = uint64(store.guard_bits)
    for k in range(store.slots.width - _SLOT_HEADER):
        if (uint64(outer[k]) | guards) - uint64(inner[k]) & guards != guards:
            return False
    return True


@typed
def is_covered(model: Model, store: Store, state: int, zone: Words) -> bool:
    """Whether a zone that is searched whole covers this one.

    It then moves to the front of its list.
    """
    previous, slot = NONE, store.states[state].first_slot
    while slot != NONE:
        model.effort += 4
        other = store.slots[slot]
        if other.mark != Mark.ON_PATH and covers(store, other.zone, zone):
            if previous != NONE:
                store.slots[previous].next = other.next
                other.next, store.states[state].first_slot = store.states[state].first_slot, slot
            return True
        previous, slot = slot, other.next
    return False


@typed
def add_node(store: Store, state: int, parent: int, ordinal: int) -> int:
    """Keeps the zone that was packed last, but does not list it under its state yet."""
    if store.free_slot == NONE:
        append(store.slots).next = NONE
        store.free_slot = store.slots.count - 1
    node, slot = append(store.nodes), store.slots[store.free_slot]
    node.parent, node.ordinal, node.slot = parent, ordinal, store.free_slot
    store.free_slot = slot.next
    slot.node, slot.state, slot.mark = store.nodes.count - 1, state, Mark.WAITING.value
    copy(slot.zone, store.packed, store.slots.width - _SLOT_HEADER)
    store.zones += 1
    return slot.node


@typed
def release(store: Store, slot: int) -> None:
    store.nodes[store.slots[slot].node].slot = NONE
    store.slots[slot].next, store.free_slot = store.free_slot, slot
    store.zones -= 1


@typed
def enlist(store: Store, node: int) -> None:
    slot = store.slots[store.nodes[node].slot]
    state = store.states[slot.state]
    slot.next, state.first_slot = state.first_slot, store.nodes[node].slot


@typed
def drop_covered(store: Store, node: int) -> bool:
    """Releases the zones that the node covers, of those behind it in the list. Was one expanded?"""
    new = previous = store.slots[store.nodes[node].slot]
    supersedes = False
    while previous.next != NONE:
        slot = previous.next
        other = store.slots[slot]
        if other.mark != Mark.ON_PATH and covers(store, new.zone, other.zone):
            previous.next, supersedes = other.next, supersedes or other.mark == Mark.DONE
            release(store, slot)
        else:
            previous = other
    return supersedes

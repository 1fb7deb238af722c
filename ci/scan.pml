/* A model of allocator/claim.pyx: the start under a spinlock that can be taken over, claims, and steals.
 * Each statement that touches shared state is one atomic operation there. Memory is sequentially consistent here, so
 * this checks the protocol and not the memory orders.
 *
 * Checked: all workers agree on the start; no position is handed out twice; and when all are over, none is left.
 * -DPLAIN_START and -DPLAIN_STEAL each replace a CAS with a store, and must fail.
 */
#define UNSET 255

bit mutex;
byte startblock = UNSET;
byte agreed = UNSET;
byte counter;
byte next[WORKERS], stop[WORKERS];  /* a slot: one word in the real thing, so always accessed together */
bit handed_out[NBLOCKS];
byte over;

inline lock() {
    if
    :: atomic { mutex == 0 -> mutex = 1 }
    :: mutex == 1  /* taken over, at any moment */
    fi
}

inline hand_out(position) {
    assert(!handed_out[position]);
    handed_out[position] = 1
}

active [WORKERS] proctype worker() {
    byte first, last, seen_next, seen_stop, victim, index;
    bit spent;

    lock();
    if
    :: startblock == UNSET ->
        mutex = 0;
        first = _pid % 2;  /* the sync table's answer moves */
        lock();
#ifdef PLAIN_START
        if :: startblock == UNSET -> startblock = first :: else fi
#else
        atomic { if :: startblock == UNSET -> startblock = first :: else fi }
#endif
    :: else
    fi;
    atomic { assert(agreed == UNSET || agreed == startblock); agreed = startblock; first = 0 };
    mutex = 0;

take:
    atomic { seen_next = next[_pid]; seen_stop = stop[_pid] };
    if
    :: seen_next < seen_stop ->
        atomic {
            if
            :: next[_pid] == seen_next && stop[_pid] == seen_stop -> next[_pid]++; hand_out(seen_next)
            :: else
            fi
        };
        goto take
    :: else
    fi;

    if
    :: !spent ->
        atomic { first = counter; counter = counter + CHUNK };
        if
        :: first < NBLOCKS -> last = (first + CHUNK < NBLOCKS -> first + CHUNK : NBLOCKS); goto publish
        :: else -> spent = 1
        fi
    :: else
    fi;

steal:
    atomic { index = 0; victim = UNSET; seen_next = 0; seen_stop = 0 };
    do
    :: atomic {
        index < WORKERS ->
        if
        :: stop[index] - next[index] > seen_stop - seen_next ->
            victim = index; seen_next = next[index]; seen_stop = stop[index]
        :: else
        fi;
        index++
       }
    :: else -> break
    od;
    if :: victim == UNSET -> goto done :: else fi;
    atomic {
        first = seen_next + (seen_stop - seen_next) / 2;
        last = seen_stop;
#ifdef PLAIN_STEAL
        next[victim] = seen_next; stop[victim] = first
#else
        if
        :: next[victim] == seen_next && stop[victim] == seen_stop -> stop[victim] = first
        :: else -> goto steal
        fi
#endif
    };

publish:
    atomic { next[_pid] = first + 1; stop[_pid] = last; hand_out(first); first = 0; last = 0 };
    goto take;

done:
    atomic {
        over++;
        if
        :: over == WORKERS -> for (index : 0 .. NBLOCKS - 1) { assert(handed_out[index]) }
        :: else
        fi
    }
}

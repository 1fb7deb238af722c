/* A model of runtime/shared/slots.pyx and of how the scanner uses it: readers put batches or scan them themselves, and then
 * help like everybody else. Memory is sequentially consistent here, so this checks the protocol and not the orders.
 *
 * Checked: a slot's bytes have one user at a time; a claim gets the batch whose key it saw; no batch is scanned twice;
 * none is left when all are gone; and nobody sleeps through a wake-up, although here a sleep has no timeout.
 * -DPLAIN_CLAIM replaces a CAS with a store, -DNO_USES drops the count of uses from a slot's state, and -DLATE_SIGNAL
 * reads the signal after the checks. Each must fail.
 */
#define FREE 0
#define WRITING 1
#define READY 2
#define READING 3
#define NONE 255
#define TOTAL (READERS * BATCHES)
#ifdef NO_USES
#define NEXT(state) ((state + 1) % 4)
#else
#define NEXT(state) (state + 1)
#endif

byte state[SLOTS], key[SLOTS], users[SLOTS];
bit producing[WORKERS], scanned[TOTAL];
byte signal, gone;

inline scan(number) {
    assert(!scanned[number]);
    scanned[number] = 1
}

inline look(condition, count) {  /* one word at a time */
    atomic { found = 0; index = 0 };
    do
    :: atomic { index < count && !found -> found = condition; index++ }
    :: else -> index = 0; break
    od
}

active [WORKERS] proctype worker() {
    byte batch, index, seen, best, best_state, best_key, ticket;
    bit found;

    producing[_pid] = 1;
    do
    :: _pid < READERS && batch < BATCHES ->
        if
        :: atomic { scan(_pid * BATCHES + batch) }
        :: index = 0;
            do
            :: index < SLOTS ->
                seen = state[index];
                if
                :: atomic { seen % 4 == FREE && state[index] == seen -> state[index] = NEXT(seen); users[index]++ };
                    atomic { assert(users[index] == 1); key[index] = _pid * BATCHES + batch };
                    atomic { users[index]--; state[index] = NEXT(state[index]) };
                    signal++;
                    break
                :: else -> index++
                fi
            :: else -> atomic { scan(_pid * BATCHES + batch) }; break
            od
        fi;
        atomic { batch++; seen = 0; index = 0 }
    :: else -> break
    od;
    producing[_pid] = 0;
    signal++;

claim:
    atomic { best = NONE; best_key = NONE; best_state = 0; index = 0; ticket = 0 };
    do
    :: index < SLOTS ->
        seen = state[index];
        atomic {
            if
            :: seen % 4 == READY && key[index] < best_key -> best = index; best_state = seen; best_key = key[index]
            :: else
            fi;
            index++; seen = 0
        }
    :: else -> break
    od;
    if
    :: best != NONE ->
        atomic {
#ifndef PLAIN_CLAIM
            if :: state[best] != best_state -> goto claim :: else fi;
#endif
            state[best] = NEXT(best_state); users[best]++
        };
        atomic { assert(users[best] == 1 && key[best] == best_key); scan(key[best]) };
        atomic { users[best]--; state[best] = NEXT(state[best]) };
        goto claim
    :: else
    fi;

#ifndef LATE_SIGNAL
    ticket = signal;
#endif
    look(producing[index], WORKERS);
    if
    :: found ->
        look(state[index] % 4 == READY, SLOTS);
#ifdef LATE_SIGNAL
        ticket = signal;
#endif
        found || signal != ticket;
        goto claim
    :: else
    fi;
    look(state[index] % 4 == READY, SLOTS);
    if :: found -> goto claim :: else fi;

    atomic {
        gone++;
        if
        :: gone == WORKERS -> for (index : 0 .. TOTAL - 1) { assert(scanned[index]) }
        :: else
        fi
    }
}

/* Drives the pool from many threads, for the sanitizers to watch. Usage: stress THREADS PROCESSORS
 * [fork]. The data is plain memory, so a missing order between commands shows as a race. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "pool.h"

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)))
#define OK(call) CHECK((call) <= XQH_SUCCESS)
#define SECOND INT64_C(1000000000)

enum { CLIENTS = 4, QUEUES = 3, ITEMS = 40000, ROUNDS = 400 };

static int threads;
static xqh_handle steps[2], gate;

static int64_t count_items(const uint64_t *slots) { return (int64_t)slots[0]; }

/* data = 3 * data + amount, which tells a piece that is lost, repeated or out of order. */
static void step(const uint64_t *slots, int64_t first, int64_t last) {
    uint32_t *data = (uint32_t *)slots[1];
    for (int64_t i = first; i < last; i++)
        data[i] = 3 * data[i] + (uint32_t)slots[2];
}

static void count_launch(const uint64_t *slots) { ++*(int *)slots[3]; }

/* Says that it has come, and waits for a counter to reach a value. */
static void pass_gate(const uint64_t *slots, int64_t first, int64_t last) {
    atomic_int *counter = (atomic_int *)slots[1];
    atomic_fetch_add(counter, (int)(last - first));
    while (atomic_load(counter) < (int)slots[2])
        usleep(50);
}

static void submit_gate(xqh_handle queue, int items, atomic_int *counter, int until) {
    uint64_t slots[] = {items, (uintptr_t)counter, until};
    CHECK(xqh_submit(queue, gate, slots, sizeof slots) == XQH_SUCCESS);
}

static void drain(xqh_handle queue) {
    xqh_handle event = xqh_event_create(0);
    OK(xqh_record(event, queue));
    CHECK(xqh_wait(event, 20 * SECOND) == XQH_SUCCESS);
    xqh_event_destroy(event);
}

/* A random program on one array, which hops between queues, beside the same run serially. */
static void *client(void *argument) {
    unsigned seed = (unsigned)(uintptr_t)argument;
    size_t bytes = ITEMS * sizeof(uint32_t);
    uint32_t *data = xqh_allocate(bytes), *spare = xqh_allocate(bytes), *model = calloc(1, bytes);
    int launched = 0, finished = 0;
    xqh_handle queues[QUEUES], reused = xqh_event_create(1);
    for (int i = 0; i < QUEUES; i++)
        queues[i] = xqh_queue_create();
    int at = 0;
    OK(xqh_fill(queues[at], data, 0, bytes));

    for (int round = 0; round < ROUNDS; round++) {
        int count = rand_r(&seed) % (rand_r(&seed) % 3 ? 70 : ITEMS);
        int action = rand_r(&seed) % 10;
        if (action < 5) {
            uint64_t slots[] = {count, (uintptr_t)data, round, (uintptr_t)&finished};
            OK(xqh_submit(queues[at], steps[action % 2], slots, sizeof slots));
            slots[1] = (uintptr_t)model;
            step(slots, 0, count);
            launched++;
        } else if (action == 5) {
            OK(xqh_fill(queues[at], spare, 0x01020304, bytes));
            OK(xqh_copy(queues[at], spare, data, count * sizeof *data));
            uint32_t *old = data;
            data = spare;
            spare = old;
            for (int i = count; i < ITEMS; i++)
                model[i] = 0x01020304;
        } else if (action < 8) {
            int next = rand_r(&seed) % QUEUES;
            xqh_handle event = xqh_event_create(0);
            OK(xqh_record(event, queues[at]));
            OK(xqh_wait_for(queues[next], event));
            xqh_event_destroy(event);
            if (action == 7 && next != at) {
                xqh_queue_destroy(queues[at]);
                queues[at] = xqh_queue_create();
            }
            at = next;
        } else {
            int64_t before = xqh_event_time_ns(reused);
            OK(xqh_record(reused, queues[at]));
            while (xqh_wait(reused, action == 8 ? rand_r(&seed) % 30000 : SECOND) != XQH_SUCCESS) {
            }
            CHECK(xqh_query(reused) == XQH_SUCCESS && xqh_event_time_ns(reused) > before);
            CHECK(finished == launched && memcmp(data, model, bytes) == 0);
        }
    }
    drain(queues[at]);
    CHECK(finished == launched && memcmp(data, model, bytes) == 0);
    for (int i = 0; i < QUEUES; i++)
        xqh_queue_destroy(queues[i]);
    xqh_event_destroy(reused);
    xqh_free(data);
    xqh_free(spare);
    free(model);
    return NULL;
}

static void random_programs(void) {
    pthread_t clients[CLIENTS];
    for (uintptr_t i = 0; i < CLIENTS; i++)
        CHECK(pthread_create(&clients[i], NULL, client, (void *)(i + 1)) == 0);
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(clients[i], NULL);
}

/* Neither part ends unless all the threads run at once. */
static void every_thread_works(void) {
    xqh_handle queues[XQH_MAX_THREADS];
    atomic_int counter = 0;
    for (int i = 0; i < threads; i++)
        submit_gate(queues[i] = xqh_queue_create(), 1, &counter, threads);
    for (int i = 0; i < threads; i++)
        drain(queues[i]);
    atomic_store(&counter, 0);
    submit_gate(queues[0], threads, &counter, threads);
    drain(queues[0]);
    for (int i = 0; i < threads; i++)
        xqh_queue_destroy(queues[i]);
}

static void dawdle(const uint64_t *slots, int64_t first, int64_t last) {
    for (int64_t i = first; i < last && !atomic_load((atomic_int *)slots[1]); i++)
        usleep(200);
}

/* A launch that would take hours holds every thread, yet one on another queue gets its turn. */
static void queues_take_turns(void) {
    atomic_int stop = 0;
    xqh_handle slow = xqh_kernel_create(count_items, dawdle, NULL, 1, 0);
    xqh_handle first = xqh_queue_create(), second = xqh_queue_create();
    uint64_t slots[] = {1000000000, (uintptr_t)&stop};
    OK(xqh_submit(first, slow, slots, sizeof slots));
    usleep(5000);
    submit_gate(second, 1, &stop, 1);
    drain(second);
    drain(first);
    xqh_queue_destroy(first);
    xqh_queue_destroy(second);
    xqh_kernel_destroy(slow);
}

static void waits_time_out_and_ignore_later_commands(void) {
    atomic_int early = 0, late = 0;
    xqh_handle queue = xqh_queue_create(), event = xqh_event_create(0);
    submit_gate(queue, 1, &early, 2);
    OK(xqh_record(event, queue));
    submit_gate(queue, 1, &late, 2);
    CHECK(xqh_wait(event, 2000000) == XQH_NOT_READY && xqh_query(event) == XQH_NOT_READY);
    atomic_fetch_add(&early, 1);
    CHECK(xqh_wait(event, 20 * SECOND) == XQH_SUCCESS);
    atomic_fetch_add(&late, 1);
    drain(queue);
    xqh_event_destroy(event);
    xqh_queue_destroy(queue);
}

static void only_bounded_kernels_run_inline(void) {
    xqh_handle queue = xqh_queue_create();
    for (int bounded = 0; bounded < 2; bounded++) {
        uint32_t item = 0;
        int finished = 0, ran_inline = 0;
        uint64_t slots[] = {1, (uintptr_t)&item, 1, (uintptr_t)&finished};
        for (int round = 0; round < 200; round++) {
            ran_inline += xqh_submit(queue, steps[bounded], slots, sizeof slots) == XQH_RAN_INLINE;
            drain(queue);
        }
        CHECK(finished == 200 && (ran_inline > 0) == bounded);
    }
    xqh_queue_destroy(queue);
}

static void child_goes_on(void) {
    atomic_int counter = 0;
    xqh_handle queue = xqh_queue_create(), event = xqh_event_create(0);
    submit_gate(queue, 1, &counter, 2);
    OK(xqh_record(event, queue));
    pid_t child = fork();
    if (child == 0) {
        char byte;
        CHECK(xqh_wait(event, 20 * SECOND) == XQH_FORKED);
        CHECK(xqh_fill(queue, &byte, 0, 1) == XQH_FORKED);
        client((void *)9);
        every_thread_works();
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    atomic_fetch_add(&counter, 1);
    drain(queue);
    xqh_event_destroy(event);
    xqh_queue_destroy(queue);
}

int main(int count, char **words) {
    threads = atoi(words[1]);
    OK(xqh_initialise(threads, atoi(words[2])));
    for (int bounded = 0; bounded < 2; bounded++)
        steps[bounded] = xqh_kernel_create(count_items, step, count_launch, 1, bounded);
    gate = xqh_kernel_create(count_items, pass_gate, NULL, 1, 0);

    random_programs();
    every_thread_works();
    queues_take_turns();
    waits_time_out_and_ignore_later_commands();
    only_bounded_kernels_run_inline();
    if (count > 3)
        child_goes_on();

    xqh_kernel_destroy(steps[0]);
    xqh_kernel_destroy(steps[1]);
    xqh_kernel_destroy(gate);
    puts("passed");
    return 0;
}

// Runs a GPU's kernel with a host thread for each of a block's threads. Blocks take turns.
#include <pthread.h>
#include <stdint.h>
#include <string.h>

enum { WARP = 32, MOST_THREADS = 1024, SHARED_BYTES = 1 << 18, UNTOUCHED = 0xff };

_Alignas(16) unsigned char host_shared[SHARED_BYTES];

static struct {
    void (*kernel)(void *);
    void *arguments;
    int columns, rows, threads;
} launch;
static pthread_barrier_t block, between_blocks, warps[MOST_THREADS / WARP];
static int32_t offered[2][MOST_THREADS];
static _Thread_local int thread, column, row, turn;

int host_read_ptx_sreg_tid_x(void) { return thread; }
int host_read_ptx_sreg_ntid_x(void) { return launch.threads; }
int host_read_ptx_sreg_ctaid_x(void) { return column; }
int host_read_ptx_sreg_ctaid_y(void) { return row; }

void host_barrier0(void) { pthread_barrier_wait(&block); }

int32_t host_shfl_sync_bfly_i32(int32_t members, int32_t value, int32_t mask, int32_t clamp) {
    turn ^= 1;  // With two buffers, a thread may offer its next value while others still read this one.
    offered[turn][thread] = value;
    pthread_barrier_wait(&warps[thread / WARP]);
    return members == -1 && clamp == WARP - 1 ? offered[turn][thread ^ mask] : -1;
}

static void *run_thread(void *number) {
    thread = (intptr_t)number;
    for (column = launch.columns - 1; column >= 0; column--)
        for (row = launch.rows - 1; row >= 0; row--) {
            launch.kernel(launch.arguments);
            pthread_barrier_wait(&between_blocks);
        }
    return NULL;
}

// It returns 1 if the kernel wrote past its shared memory. That starts as NaN, as it is uninitialised.
int host_launch(void (*kernel)(void *), void *arguments, int columns, int rows, int threads, int shared_bytes) {
    pthread_t handles[MOST_THREADS];
    launch = (typeof(launch)){kernel, arguments, columns, rows, threads};
    memset(host_shared, UNTOUCHED, SHARED_BYTES);
    pthread_barrier_init(&block, NULL, threads);
    pthread_barrier_init(&between_blocks, NULL, threads);
    for (int warp = 0; warp < threads / WARP; warp++) pthread_barrier_init(&warps[warp], NULL, WARP);
    for (intptr_t each = 0; each < threads; each++) pthread_create(&handles[each], NULL, run_thread, (void *)each);
    for (int each = 0; each < threads; each++) pthread_join(handles[each], NULL);
    for (int at = shared_bytes; at < SHARED_BYTES; at++)
        if (host_shared[at] != UNTOUCHED) return 1;
    return 0;
}

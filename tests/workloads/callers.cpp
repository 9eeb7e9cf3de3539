// callers: calls shop::checkout 1,000 times in all, through both of its overloads: from the main thread, from
// threads, from a child process and from that child's threads. It also calls `locked`, whose first instruction
// the kernel cannot probe on x86-64, 7 times. It fails if it cannot fork or start a thread.
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

namespace shop {
__attribute__((noipa)) int checkout(int items) { return items + 1; }
__attribute__((noipa)) int checkout(const char *voucher) { return *voucher; }
} // namespace shop

extern "C" __attribute__((noipa, optimize("O2", "omit-frame-pointer"))) void locked(int *counter) {
    __atomic_fetch_add(counter, 1, __ATOMIC_SEQ_CST);
}

static void *hundred_calls(void *) {
    for (int i = 0; i < 100; i++) i % 4 ? shop::checkout(i) : shop::checkout("free");
    return nullptr;
}

static void five_hundred_calls() {
    pthread_t threads[4];
    for (pthread_t &thread : threads)
        if (pthread_create(&thread, nullptr, hundred_calls, nullptr) != 0) exit(1);
    hundred_calls(nullptr);
    for (pthread_t thread : threads) pthread_join(thread, nullptr);
}

int main() {
    pid_t child = fork();
    if (child < 0) return 1;
    five_hundred_calls();
    if (child == 0) return 0;
    int counter = 0, status = 1;
    while (counter < 7) locked(&counter);
    waitpid(child, &status, 0);
    return status != 0;
}

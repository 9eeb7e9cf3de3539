// lives STORY ARG...: processes and threads that come and go.
//   brief COUNT          children that each use 300 us; prints the nanoseconds of CPU time that all used
//   exec PROGRAM ARG...  works in before_exec, and then a second thread runs PROGRAM
//   plugins LIBRARY...   loads, runs and unloads each, the first through use_first and others through use_other
//   orphan               the main thread exits; another prints "ready", reads a line, and works in survivor
//   reuse PROGRAM...     runs each PROGRAM under one and the same pid (needs root)
//   rename NAME...       a thread for each NAME, which works in renamed
//   churn                prints "ready", and then threads beget threads that work in link_of_chain
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

#define WORK(ms) FOR_MS(ms) SPIN(100000)

static void fail(const char *what) {
    perror(what);
    exit(1);
}

static void ready(void) {
    puts("ready");
    fflush(stdout);
}

static pthread_t start(void *(*function)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, function, argument)) fail("pthread_create");
    return thread;
}

FUNCTION void brief_child(void) {
    struct timespec used;
    do {
        SPIN(5000)
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    } while (used.tv_sec == 0 && used.tv_nsec < 300000);
}

static void brief(int count) {
    for (int i = 0; i < count; i++) {
        if (fork() == 0) brief_child(), _exit(0);
        wait(NULL);
    }
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    long long seconds = usage.ru_utime.tv_sec + usage.ru_stime.tv_sec;
    printf("%lld\n", (seconds * 1000000 + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000);
}

FUNCTION void before_exec(void) { WORK(100) }

static void *exec(void *arguments) {
    execv(*(char **)arguments, arguments);
    fail("execv");
    return NULL;
}

FUNCTION void use_first(void (*run)(int)) { run(60); }
FUNCTION void use_other(void (*run)(int)) { run(60); }

static void plugins(char **paths) {
    for (char **path = paths; *path; path++) {
        void *library = dlopen(*path, RTLD_NOW);
        if (!library) fail(dlerror());
        (strcmp(*path, *paths) ? use_other : use_first)((void (*)(int))dlsym(library, "run"));
        dlclose(library);
    }
}

FUNCTION void *survivor(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    ready();
    getchar();
    WORK(1800)
    exit(0);
}

static void reuse(char **programs) {
    for (pid_t pid = 0; *programs; programs++) {
        struct clone_args args = {.exit_signal = SIGCHLD};
        if (pid) args.set_tid = (unsigned long)&pid, args.set_tid_size = 1;
        pid_t child = syscall(SYS_clone3, &args, sizeof args);
        if (child == 0) exec((char *[]){*programs, "100", NULL});
        if (child < 0) fail("clone3");
        pid = wait(NULL);
    }
}

FUNCTION void renamed(void) { WORK(60) }

static void *rename_and_work(void *name) {
    prctl(PR_SET_NAME, name);
    renamed();
    return NULL;
}

FUNCTION void *link_of_chain(void *unused) {
    pthread_detach(pthread_self());
    WORK(5)
    start(link_of_chain, NULL);
    return unused;
}

int main(int argc, char **argv) {
    const char *story = argc > 1 ? argv[1] : "";
    if (!strcmp(story, "brief")) brief(atoi(argv[2]));
    if (!strcmp(story, "exec")) before_exec(), pthread_join(start(exec, argv + 2), NULL);
    if (!strcmp(story, "plugins")) plugins(argv + 2);
    if (!strcmp(story, "orphan")) start(survivor, (void *)pthread_self()), pthread_exit(NULL);
    if (!strcmp(story, "reuse")) reuse(argv + 2);
    if (!strcmp(story, "rename"))
        for (int i = 2; i < argc; i++) pthread_join(start(rename_and_work, argv[i]), NULL);
    if (!strcmp(story, "churn")) start(link_of_chain, NULL), ready(), pause();
    return 0;
}

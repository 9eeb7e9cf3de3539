// confine STEP... -- COMMAND...: runs a command as a container or a service manager might.
//   capable=UID   as that user, with CAP_BPF and CAP_PERFMON and no other capability
//   deny=bpf      with bpf() refused by seccomp          deny=perf   likewise perf_event_open()
//   clock=SECONDS in a time namespace whose monotonic clock is that far ahead
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHECK(call) do { if ((call) < 0) err(1, "%s", #call); } while (0)

static void become_capable(int uid) {
    CHECK(prctl(PR_SET_KEEPCAPS, 1));
    CHECK(setgid(uid));
    CHECK(setuid(uid));
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    unsigned both = CAP_TO_MASK(CAP_BPF) | CAP_TO_MASK(CAP_PERFMON);
    struct __user_cap_data_struct sets[2] = {{0, 0, 0}, {both, both, both}};
    CHECK(syscall(SYS_capset, &header, sets));
    CHECK(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_BPF, 0, 0));
    CHECK(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_PERFMON, 0, 0));
}

static void deny(unsigned call) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

static void shift_clock(const char *seconds) {
    CHECK(unshare(CLONE_NEWTIME));
    CHECK(dprintf(open("/proc/self/timens_offsets", O_WRONLY | O_CLOEXEC), "monotonic %s 0\n", seconds));
    CHECK(setns(open("/proc/self/ns/time_for_children", O_RDONLY | O_CLOEXEC), CLONE_NEWTIME));
}

int main(int argc, char **argv) {
    (void)argc;
    for (argv++; *argv && strcmp(*argv, "--") != 0; argv++) {
        if (strncmp(*argv, "capable=", 8) == 0) become_capable(atoi(*argv + 8));
        else if (strncmp(*argv, "clock=", 6) == 0) shift_clock(*argv + 6);
        else if (strcmp(*argv, "deny=bpf") == 0) deny(SYS_bpf);
        else if (strcmp(*argv, "deny=perf") == 0) deny(SYS_perf_event_open);
        else errx(2, "unknown step %s", *argv);
    }
    if (!argv[0] || !argv[1]) errx(2, "the command is missing");
    execvp(argv[1], argv + 1);
    err(127, "%s", argv[1]);
}

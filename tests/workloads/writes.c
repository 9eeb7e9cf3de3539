// writes COUNT: makes COUNT writes to descriptor 77. Every hundredth has 4096 bytes, and the others 16.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static char bytes[4096];
    int count = argc > 1 ? atoi(argv[1]) : 0, fd = dup2(open("/dev/null", O_WRONLY), 77);
    for (int i = 1; i <= count; i++)
        if (write(fd, bytes, i % 100 ? 16 : 4096) < 0) return 1;
    return 0;
}

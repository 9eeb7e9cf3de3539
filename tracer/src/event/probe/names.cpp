// Functions whose names are hard to ask for.
namespace server {
int handle(int x) { return x; }
int handle(const char *, int x) { return x; }
int start() { return 1; }
template <typename T> T twice(T x) { return x + x; }
} // namespace server
namespace client {
int start() { return 2; }
} // namespace client

extern "C" {
int chosen_version() { return 3; }
void *choose() { return (void *)chosen_version; }
int chosen() __attribute__((ifunc("choose")));
}

int main() { return server::twice(1) + server::twice(1L); }

// Loaded once in a process and before any user's library, whose static constructors already make requests.
#include "connection.h"

extern "C" {

int64_t (*kernelgate_handler)(const char*, const int64_t*, int);

int64_t kernelgate_request(const char* name, const int64_t* arguments, int count) {
  return kernelgate_handler ? kernelgate_handler(name, arguments, count) : cudaErrorCudartUnloading;
}

void kernelgate_missing(const char* symbol) { kernelgate::ask("missing", symbol); }
}

// Lets several builds of one extension, such as a kernel and its controls, share a process. Used on both backends.
#include <Python.h>
#include <dlfcn.h>

#include <string>

#include "connection.h"

using namespace kernelgate;

// pybind11 keeps its registry here, and refuses a C++ class that another build has registered.
extern "C" PyObject* PyInterpreterState_GetDict(PyInterpreterState*) {
  static PyObject* const own = PyDict_New();
  return own;
}

// PyTorch refuses an operator that another build has registered, so operators.py withdraws that build's first.
// This is torch::Library's constructor, by its symbol: the header would take many seconds to compile.
#define CONSTRUCTOR \
  "_ZN5torch7LibraryC1ENS0_4KindENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESt8optionalIN3c1011DispatchKeyEEPKcj"

void construct(void*, int, std::string*, uint64_t, const char*, uint32_t) __asm__(CONSTRUCTOR);

void construct(void* library, int kind, std::string* name, uint64_t key, const char* file, uint32_t line) {
  ask("claim_operators", name->c_str());
  ((decltype(&construct))dlsym(RTLD_NEXT, CONSTRUCTOR))(library, kind, name, key, file, line);
  ask("register_operators", library);
}

// The same for the stable ABI.
#define STABLE(function, parameters, ...)                                                          \
  extern "C" int32_t function parameters {                                                         \
    ask("claim_operators", name);                                                                  \
    const int32_t error = ((decltype(&function))dlsym(RTLD_NEXT, #function))(__VA_ARGS__, library); \
    if (!error) ask("register_operators", *library);                                               \
    return error;                                                                                  \
  }

STABLE(aoti_torch_library_init_def, (const char* name, const char* file, uint32_t line, void** library), name, file, line)
STABLE(aoti_torch_library_init_fragment, (const char* name, const char* file, uint32_t line, void** library), name, file,
       line)
STABLE(aoti_torch_library_init_impl, (const char* name, const char* key, const char* file, uint32_t line, void** library),
       name, key, file, line)

// Apart from system.hpp, because older systems need -ldl for it.
#pragma once

#include <dlfcn.h>

#include <sealift/base/common.hpp>

namespace sealift::core::system {

/// A library that the process has already loaded, with those that it depends on.
class LoadedLibrary : Pinned {
 public:
  explicit LoadedLibrary(const char* path) : handle_(::dlopen(path, RTLD_LAZY | RTLD_NOLOAD)) {}
  ~LoadedLibrary() {
    if (handle_) ::dlclose(handle_);
  }

  template <class Function>
  bool find(const char* name, Function*& function) const {
    function = handle_ ? reinterpret_cast<Function*>(::dlsym(handle_, name)) : nullptr;
    return function != nullptr;
  }

 private:
  void* handle_;
};

}  // namespace sealift::core::system

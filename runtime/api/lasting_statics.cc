// The shared library is linked with --wrap=__cxa_atexit, so that none of its static objects is ever
// destroyed. Most are LLVM's, and another thread may be compiling while the process exits.
extern "C" int __wrap___cxa_atexit(void (* /*destroy*/)(void*), void* /*object*/,
                                   void* /*library*/) {
  return 0;
}

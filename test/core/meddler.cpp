// Rewrites a buffer between two reads of it, at a chosen point, with no second thread.
//
// The buffer's first and last pages take turns at being unreadable. So each pass over it faults
// twice, and the faults number the points at which a writer could strike.
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace {

char* buffer;
char* other_contents;
long size;
long page;
long faults;
long strike_at;
struct sigaction previous;

void guard(char* start, int access) {
  mprotect(start, page, access);
}

void on_fault(int, siginfo_t* info, void*) {
  char* address = static_cast<char*>(info->si_addr);
  if (address < buffer || address >= buffer + size) {
    sigaction(SIGSEGV, &previous, nullptr);
    return;
  }
  mprotect(buffer, size, PROT_READ | PROT_WRITE);
  ++faults;
  if (strike_at > 0 ? faults == strike_at : faults % -strike_at == 0) {
    std::swap_ranges(buffer, buffer + size, other_contents);
  }
  // Emulated threads that read both ends in turn would fault without end.
  if (faults < 40) {
    guard(address < buffer + page ? buffer + size - page : buffer, PROT_NONE);
  }
}

} // namespace

// Swaps the two at fault number `when`, or at every -`when`th one. Both are whole pages.
extern "C" void start_meddling(char* watched, char* other, long bytes, long when) {
  buffer = watched;
  other_contents = other;
  size = bytes;
  page = sysconf(_SC_PAGESIZE);
  faults = 0;
  strike_at = when;
  struct sigaction action = {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &previous);
  guard(buffer, PROT_NONE);
}

// Returns how many faults there were.
extern "C" long stop_meddling() {
  mprotect(buffer, size, PROT_READ | PROT_WRITE);
  sigaction(SIGSEGV, &previous, nullptr);
  return faults;
}

// Drives the program in tests/puppet.
#pragma once

#include <cstring>
#include <sstream>

#include "tests/support/subprocess.h"

namespace rdmacg::test {

// How many steps of a command succeeded, and the errno of the last that did not.
struct Answer {
  long count = 0;
  int error = 0;

  bool operator==(const Answer&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Answer& answer) {
    return out << answer.count << " then " << std::strerror(answer.error);
  }
};

constexpr Answer done(long count = 1) { return {count, 0}; }
// So many were made, and then one was refused.
constexpr Answer refused_after(long count) { return {count, ENOMEM}; }

class Puppet : public Subprocess {
 public:
  using Subprocess::Subprocess;

  Answer operator()(const std::string& command) {
    write_line(command);
    return answer();
  }

  Answer answer() {
    Answer parsed;
    std::istringstream(read_line()) >> parsed.count >> parsed.error;
    return parsed;
  }

  // For steps that only prepare a test. Throws unless it works.
  void must(const std::string& command) {
    if (const Answer got = (*this)(command); got.error != 0) {
      throw std::runtime_error(command + ": " + std::strerror(got.error) + "\n" + err());
    }
  }
};

}  // namespace rdmacg::test

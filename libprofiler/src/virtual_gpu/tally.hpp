// What the virtual GPU counts in one process. Under `memprof exec` it lives in a mapped file, so
// that it outlasts a process that is killed.
#pragma once

#include <array>
#include <cstdint>

namespace memprof::virtual_gpu {

/// Where the processes under `memprof exec` leave their figures.
inline constexpr const char* exec_folder_variable = "MEMPROF_EXEC_FOLDER";
/// After the process's id.
inline constexpr const char* tally_extension = ".tally";

/// Bytes that come and go faster than `memprof exec` can look.
struct HostGauge {
  std::int64_t now;
  /// Since it last looked, when it sets this to 0.
  std::int64_t most;
};

struct Tally {
  /// The hook in Python reads these two by their offsets. A write to the device is a launch too.
  std::int64_t launches;
  std::int64_t read_backs;
  bool has_libtorch;
  /// Why the process was stopped, if it was.
  std::array<char, 768> stop_reason;

  struct Place {
    std::array<char, 200> name;
    std::int64_t count;
  };
  /// The first places in native code that read values back.
  std::array<Place, 16> places;

  /// The host's memory that a real run would hold, whether or not this one has touched it. The
  /// kernel lists its pages as MADV_DONTDUMP, so that those which are touched count only once.
  HostGauge declared;
  /// The page-locked part of that.
  HostGauge pinned;
  /// Of all that has ever been declared, what was resident by then.
  std::int64_t declared_late_bytes;
};

}  // namespace memprof::virtual_gpu

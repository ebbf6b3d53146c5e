#include "base/files.hpp"

#include "base/os/host.hpp"
#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

using namespace std::string_literals;
using testing::TemporaryFolder;

TEST(DecodeText, ReadsEveryCommonEncoding) {
  for (const std::string& bytes :
       {"{\xc3\xa9"s, "\xef\xbb\xbf{\xc3\xa9"s, "\xff\xfe{\0\xe9\0"s, "\xfe\xff\0{\0\xe9"s}) {
    EXPECT_EQ(decode_text(bytes), "{é");
  }
  EXPECT_INPUT_ERROR(decode_text("\xff\xfe{"), "UTF-16");
}

TEST(ReadText, HasALimitEvenWithoutASize) {
  EXPECT_INPUT_ERROR(read_text("/dev/zero", 1024), "larger than the limit");
  EXPECT_INPUT_ERROR(read_text("/", 1 << 20), "Is a directory");
}

TEST(WriteFile, GoesThroughALinkAndLeavesNothingElse) {
  const TemporaryFolder folder;
  const auto target = folder.write("target", "old");
  std::filesystem::create_symlink("target", folder.path() / "link");
  check_writable(folder.path() / "link");
  write_file(folder.path() / "link", "new");
  EXPECT_EQ(read_text(target, 10), "new");
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder.path())), 2);
}

TEST(AvailableHostBytes, HonoursAnAncestorCgroup) {
  const TemporaryFolder root;
  root.write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:  800 kB\n");
  EXPECT_EQ(available_host_bytes(root.path()), 800 * 1024);
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon_thp 7\nanon 1000\nfile 3000\n");
  EXPECT_EQ(available_host_bytes(root.path()), 4000);
}

}  // namespace
}  // namespace memprof

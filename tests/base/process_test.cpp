#include "base/os/process.hpp"

#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

using namespace std::chrono_literals;

std::optional<std::string> next_line(Process& process) {
  while (true) {
    auto line = process.read_line(100ms);
    if (line || process.ended()) return line;
  }
}

TEST(Process, ExchangesLinesLargerThanAnyBuffer) {
  Process cat({"cat"});
  const std::string line(2'000'000, 'x');
  cat.send(line + "\n");
  EXPECT_EQ(next_line(cat), line);
}

TEST(Process, SaysHowItEnded) {
  Process failing({"sh", "-c", "echo first >&2; echo last >&2; exit 7"});
  failing.send("nobody reads this\n");
  EXPECT_EQ(next_line(failing), std::nullopt);
  EXPECT_EQ(failing.finish(), "exited with status 7: last");
  EXPECT_THAT(testing::error_of<RunError>([] { const Process missing({"/no/such/program"}); }),
              ::testing::HasSubstr("No such file"));
}

}  // namespace
}  // namespace memprof

#include "recording/leaks.hpp"

#include "base/units.hpp"
#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

/// A program whose every step makes a temporary, and one result on another line.
struct Looping {
  void step(std::int64_t bytes = mib, Role role = Role::other) {
    ledger.allocate(0, mib, {.stack = 1});
    ledger.allocate(++results, bytes, {.role = role, .stack = 2});
    ledger.free(0);
    if (has_phases) steps.requests.add(ledger.sequence());
  }
  void free_up_to(std::uintptr_t result) {
    for (std::uintptr_t address = 1; address <= result; ++address) ledger.free(address);
  }
  std::optional<LeakedBlocks> leak() const { return find_leak(ledger, steps); }

  bool has_phases = false;
  Ledger ledger;
  Steps steps;
  std::uintptr_t results = 0;
};

class Leaks : public ::testing::TestWithParam<bool> {
 protected:
  Looping program_{.has_phases = GetParam()};
};
INSTANTIATE_TEST_SUITE_P(WithAndWithoutPhases, Leaks, ::testing::Bool());

TEST_P(Leaks, ShowWithinFiveStepsEvenIfTheProgramFreesThemAtItsEnd) {
  for (int i = 0; i < 3; ++i) program_.step();
  EXPECT_FALSE(program_.leak());
  for (int i = 0; i < 2; ++i) program_.step();
  program_.free_up_to(5);
  const Leak leak = program_.leak().value_or(LeakedBlocks{}).leak;
  EXPECT_EQ(leak.bytes, 5 * mib);
  EXPECT_EQ(leak.bytes_per_step, mib);
  EXPECT_EQ(leak.steps, 5);
}

TEST_P(Leaks, KeepTheirRateOverManySteps) {
  for (int i = 0; i < 10000; ++i) program_.step(4 * kib);
  EXPECT_EQ(program_.leak().value_or(LeakedBlocks{}).leak.bytes_per_step, 4 * kib);
}

TEST_P(Leaks, AreNotAQueue) {
  for (std::uintptr_t i = 0; i < 13; ++i) {
    program_.step();
    if (i >= 10) program_.free_up_to(i - 9);
  }
  EXPECT_FALSE(program_.leak());
}

TEST_P(Leaks, AreNotAListThatEachEpochEmpties) {
  for (int epoch = 0; epoch < 2; ++epoch) {
    program_.free_up_to(program_.results);
    for (int i = 0; i < 20; ++i) program_.step();
  }
  EXPECT_FALSE(program_.leak());
}

TEST_P(Leaks, AreNotWhatAWarmUpMade) {
  for (int i = 0; i < 8; ++i) program_.step();
  for (int i = 0; i < 20; ++i) {
    program_.ledger.allocate(0, mib, {.stack = 1});
    if (GetParam()) program_.steps.requests.add(program_.ledger.sequence());
  }
  EXPECT_FALSE(program_.leak());
}

TEST_P(Leaks, AreNotWorkspacesNorTooSmallToMatter) {
  for (int i = 0; i < 50; ++i) program_.step(mib, Role::workspace);
  EXPECT_FALSE(program_.leak());
  Looping small{.has_phases = GetParam()};
  for (int i = 0; i < 32; ++i) small.step(48 * kib);
  EXPECT_FALSE(small.leak());
}

TEST(Layers, ThatSaveTheirActivationsInOnePhaseAreNoLeak) {
  Looping program;
  for (int layer = 0; layer < 32; ++layer) program.step(mib, Role::activations);
  EXPECT_FALSE(program.leak());
}

}  // namespace
}  // namespace memprof

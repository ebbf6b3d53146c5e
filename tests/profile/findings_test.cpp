#include "profile/findings.hpp"

#include "memprof/profile.hpp"
#include "profile/finalise.hpp"
#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

TEST(Findings, TheTextIsMadeFromTheFiguresAndADoubtLeads) {
  memprof::Run run;
  warn(run, "a", "{count} of {held_bytes}.", {{"count", 3}, {"held_bytes", 2048}});
  doubt(run, "b", "see {this}.");
  EXPECT_THAT(run.warnings,
              ::testing::ElementsAre("This result may be wrong: see {this}.", "3 of 2.00 KiB."));
  drop_findings(run, "b");
  const memprof::Run read = Profile::from_json(Profile{.runs = {run}}.to_json()).runs.at(0);
  EXPECT_THAT(read.warnings, ::testing::ElementsAre("3 of 2.00 KiB."));
  EXPECT_EQ(read.findings.at(0).figures.at("held_bytes"), 2048);
}

TEST(Findings, AWarningThatIsOnlyTextStillShows) {
  const memprof::Run run{.unanswered_reads = {{"a.py:1", 1}}, .warnings = {"first", "second"}};
  const std::vector<Finding> findings = findings_of(run);
  EXPECT_EQ(findings.at(0).code, "unanswered_reads");
  EXPECT_EQ(findings.at(1).text, "second");
}

TEST(Finalise, OnlyUnknownFiguresKeepAReason) {
  memprof::Run run{.device = {.capacity_bytes = 100}, .phases = {{.time = Timing{}}}};
  forget_memory(run, "lost");
  explain(run, {"time", "bound"}, "not timed");
  run.memory = {.peak_allocated_bytes = 60, .outside_allocator_bytes = 10};
  finalise(run);
  EXPECT_EQ(run.memory.headroom_bytes, 30);
  EXPECT_EQ(why_missing(run, "footprint_bytes"), "lost");
  EXPECT_EQ(why_missing(run, "bound"), "not timed");
  for (const char* known : {"headroom_bytes", "peak_allocated_bytes", "time"})
    EXPECT_FALSE(run.unavailable.contains(known)) << known;
}

}  // namespace
}  // namespace memprof

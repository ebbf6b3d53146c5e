#include "profile/findings.hpp"

#include "memprof/profile.hpp"
#include "profile/finalise.hpp"
#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

TEST(Findings, TheTextIsMadeFromTheFiguresAndADoubtLeads) {
  memprof::Run run;
  warn(run, "recovered", "{count} of {held_bytes}.", {{"count", 3}, {"held_bytes", 2048}});
  doubt(run, "no_trace", "see {this}.");
  EXPECT_THAT(warning_texts(run),
              ::testing::ElementsAre("This result may be wrong: see {this}.", "3 of 2.00 KiB."));
  drop_findings(run, "no_trace");
  const memprof::Run read = Profile::from_json(Profile{.runs = {run}}.to_json()).runs.at(0);
  EXPECT_THAT(warning_texts(read), ::testing::ElementsAre("3 of 2.00 KiB."));
  EXPECT_EQ(read.findings.at(0).figures.at("held_bytes"), 2048);
}

TEST(Findings, AWarningThatIsOnlyTextGetsACode) {
  const Profile read = Profile::from_json(
      R"({"format": "memprof.profile", "version": 1, "producer": "exec", "runs": [
      {"id": "a", "device": {"kind": "cpu", "name": ""}, "status": "ok", "warnings": ["first", "second"],
       "unanswered_reads": [{"place": "a.py:1", "count": 1}]}]})");
  const std::vector<Finding>& findings = read.runs.at(0).findings;
  EXPECT_EQ(findings.at(0).code, "unanswered_reads");
  EXPECT_EQ(findings.at(1).code, "unlabelled");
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

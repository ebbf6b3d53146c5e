#include "recording/summarise.hpp"

#include <random>

#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "recording/replay.hpp"
#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

using Kind = Event::Kind;

Event born(std::uintptr_t address, std::int64_t bytes, Category category = Category::activations) {
  return {.address = address, .bytes = bytes, .role = static_cast<std::int64_t>(category)};
}
Event freed(std::uintptr_t address) { return {.kind = Kind::free, .address = address}; }
Event tagged(std::uintptr_t address, Category category, std::int64_t name = 0) {
  return {.kind = Kind::tag,
          .address = address,
          .role = static_cast<std::int64_t>(category),
          .name = name};
}
Event reserved(std::int64_t bytes) { return {.kind = Kind::reserve, .bytes = bytes}; }
Event failed(std::int64_t bytes, std::int64_t device_free_bytes, std::int64_t limit_bytes = 0) {
  return {.kind = Kind::out_of_memory,
          .bytes = bytes,
          .device_free_bytes = device_free_bytes,
          .limit_bytes = limit_bytes};
}

memprof::Run summary_of(const std::vector<Event>& events, Labels labels = Labels::afterwards) {
  Replay replay(labels);
  for (const Event& event : events) replay.play(event);
  memprof::Run run{.device = {.kind = DeviceKind::cuda, .capacity_bytes = 1000}};
  summarise(
      replay.recorder(), [](NameId id) { return id == 0 ? "" : "name" + std::to_string(id); }, run);
  finalise(run);
  return run;
}

TEST(Summarise, GivesPeaksPhasesAndGroups) {
  const memprof::Run run = summary_of({reserved(200),
                                       born(1, 50, Category::other),
                                       tagged(1, Category::weights, 7),
                                       {.kind = Kind::begin_phase, .bytes = 12, .name = 3},
                                       born(2, 30),
                                       born(3, 10),
                                       freed(2),
                                       tagged(3, Category::kv_cache),
                                       {.kind = Kind::end_phase},
                                       freed(3),
                                       freed(1),
                                       {.kind = Kind::release, .bytes = 200}});
  EXPECT_EQ(run.memory.peak_bytes, 90);
  EXPECT_EQ(run.memory.peak_reserved_bytes, 200);
  EXPECT_EQ(run.memory.at_peak, (Split{{50, 10, 30, 0, 0}}));
  EXPECT_EQ(run.memory.weights_bytes, 50);
  EXPECT_EQ(run.memory.kv_cache_bytes, 10);
  EXPECT_EQ(run.memory.activations_bytes, 30);
  EXPECT_EQ(run.memory.peak_phase, "name3");
  EXPECT_EQ(run.memory.groups_at_peak.at(0).module, "name7");
  EXPECT_EQ(run.phases.at(0).tokens, 12);
  EXPECT_EQ(run.phases.at(0).allocations, 2);
  EXPECT_THAT(warning_texts(run), ::testing::IsEmpty());
}

TEST(Summarise, AWorkspaceThatIsFoundLateHidesNoEarlierActivation) {
  const std::vector<Event> events = {born(1, 20), freed(1), born(2, 32), born(3, 1),
                                     tagged(2, Category::workspace)};
  EXPECT_EQ(summary_of(events).memory.activations_bytes, 20);
}

TEST(Summarise, LateTagsGiveWhatTagsAtBirthWould) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<Event> late;
    std::vector<Event> early;
    std::map<std::uintptr_t, std::size_t> births;
    for (int step = 0; step < 300; ++step) {
      const std::uintptr_t address = 1 + random() % 12;
      const Category category = all_categories[random() % all_categories.size()];
      if (!births.contains(address)) {
        births[address] = early.size();
        late.push_back(
            early.emplace_back(born(address, 1 + std::ssize(late) * 37 % 101, category)));
      } else if (random() % 2 == 0) {
        births.erase(address);
        late.push_back(early.emplace_back(freed(address)));
      } else {
        late.push_back(tagged(address, category));
        early[births[address]].role = late.back().role;
      }
    }
    const memprof::Run ours = summary_of(late);
    const memprof::Run truth = summary_of(early, Labels::at_birth);
    ASSERT_EQ(ours.memory.activations_bytes, truth.memory.activations_bytes);
    ASSERT_EQ(ours.memory.at_peak, truth.memory.at_peak);
    ASSERT_TRUE(std::ranges::equal(ours.timeline, truth.timeline, {}, &TimelinePoint::peak,
                                   &TimelinePoint::peak));
  }
}

TEST(Summarise, WithoutLabelsThereIsNoSplit) {
  const memprof::Run run = summary_of({born(1, 20)}, Labels::never);
  EXPECT_EQ(run.memory.peak_bytes, 20);
  EXPECT_EQ(run.memory.at_peak, std::nullopt);
  EXPECT_EQ(run.memory.weights_bytes, std::nullopt);
}

TEST(Summarise, AfterLostEventsOnlyTheBlocksFoundAreLive) {
  const memprof::Run run = summary_of({born(1, 50, Category::weights),
                                       born(2, 30),
                                       {.kind = Kind::found, .address = 1, .bytes = 50},
                                       {.kind = Kind::found, .address = 2, .bytes = 70},
                                       {.kind = Kind::resume, .bytes = 400}});
  EXPECT_EQ(run.memory.at_peak, (Split{{50, 0, 0, 0, 70}}));
  EXPECT_EQ(run.memory.peak_reserved_bytes, 400);
}

TEST(Summarise, FragmentationIsWhenAllThatIsFreeWouldHaveBeenEnough) {
  const auto cause = [](const Event& failure) {
    return summary_of({reserved(900), born(1, 600), failure}).out_of_memory.value().cause;
  };
  EXPECT_EQ(cause(failed(309, 100)), Shortage::fragmentation);
  EXPECT_EQ(cause(failed(309, 100, 950)), Shortage::demand);
  // This request would just fit, but the run is still growing.
  EXPECT_EQ(cause(failed(400, 100)), Shortage::demand);
  const auto after_a_higher_peak =
      summary_of({reserved(1000), born(2, 1000), freed(2), born(1, 600), failed(400, 0)});
  EXPECT_EQ(after_a_higher_peak.out_of_memory.value().cause, Shortage::fragmentation);
}

TEST(Summarise, AFailureHasTheLabelsThatCameAfterIt) {
  const memprof::Run run =
      summary_of({reserved(200), born(1, 150), failed(300, 800, 250), born(2, 5),
                  tagged(1, Category::weights, 4), tagged(2, Category::kv_cache)});
  EXPECT_EQ(run.status, Status::out_of_memory);
  EXPECT_EQ(run.out_of_memory.value().live, (Split{{150, 0, 0, 0, 0}}));
  EXPECT_EQ(run.out_of_memory.value().largest_tensors.at(0).module, "name4");
  EXPECT_EQ(run.findings.at(0).code, "memory_fraction");
  EXPECT_EQ(run.findings.at(0).figures.at("percent"), 25);
}

}  // namespace
}  // namespace memprof

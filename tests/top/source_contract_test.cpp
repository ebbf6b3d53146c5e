// What holds for every source, and what the Sampler and the Feed make of one that misbehaves.
#include <dlfcn.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <atomic>
#include <thread>

#include "base/files.hpp"
#include "cli/top/feed.hpp"
#include "cli/top/output/snapshot_json.hpp"
#include "tests/support/helpers.hpp"

namespace memprof::top {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

/// Answers every request on a loopback port with one scrape.
class Exporter {
 public:
  Exporter() : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    EXPECT_EQ(bind(listener_.get(), generic, size), 0);
    listen(listener_.get(), 4);
    getsockname(listener_.get(), generic, &size);
    url = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    thread_ = std::jthread([this] {
      while (const Descriptor client{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        std::array<char, 4096> request{};
        recv(client.get(), request.data(), request.size(), 0);
        write_all(client.get(),
                  "HTTP/1.0 200 OK\r\n\r\n"
                  "DCGM_FI_DEV_GPU_TEMP{gpu=\"1\"} 41\nDCGM_FI_DEV_FB_USED{gpu=\"1\"} 9\n"
                  "DCGM_FI_DEV_GPU_TEMP{gpu=\"0\"} 40\nDCGM_FI_DEV_FB_USED{gpu=\"0\"} 8\n");
      }
    });
  }
  ~Exporter() { shutdown(listener_.get(), SHUT_RDWR); }

  std::string url;

 private:
  Descriptor listener_;
  std::jthread thread_;
};

/// Each source has two GPUs or more with a temperature and used memory, and none with a fan.
class SourceContract : public ::testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Source> make() {
    // Once it is loaded, its own name finds it.
    EXPECT_NE(dlopen(NVML_FLEET, RTLD_NOW), nullptr);
    setenv("PATH",
           TESTS_FOLDER
           "/top/bin"
           ":/usr/bin:/bin",
           1);
    const std::string& name = GetParam();
    if (name == "demo") return choose_source({}, {}, true, 0.1s);
    Text origin;
    if (name == "prometheus") origin = exporter_.url;
    if (name == "drm" || name == "nvml+drm+ascend") origin = drm_tree();
    if (name == "wsl") return with_windows_sizes(make_nvml_source());
    if (name == "nvml+drm+ascend") {
      std::vector<std::unique_ptr<Source>> all;
      all.push_back(make_nvml_source());
      all.push_back(make_drm_source(origin));
      all.push_back(make_ascend_source());
      return combine_sources(std::move(all));
    }
    if (name == "replay") {
      origin = folder_.write("log.csv",
                             "index, memory.used, temperature.gpu\n"
                             "1, 9, 41\n0, 8, 40\n1, 9, 41\n0, 8, 40\n1, 9, 41\n0, 8, 40\n");
    }
    return choose_source(name, origin, false, 0.1s);
  }

 private:
  std::string drm_tree() const {
    for (const std::string card : {"0", "1"}) {
      const std::string device = "sys/class/drm/card" + card + "/device/";
      folder_.write(device + "uevent", "DRIVER=amdgpu\nPCI_SLOT_NAME=0000:0" + card + ":00.0\n");
      folder_.write(device + "mem_info_vram_used", "9000000\n");
      folder_.write(device + "hwmon/hwmon3/temp1_input", "45000\n");
    }
    return folder_.path();
  }

  Exporter exporter_;
  testing::TemporaryFolder folder_;
};

TEST_P(SourceContract, GivesTheSameOrderedGpusAtEveryReadAndOnlyALogEnds) {
  const std::unique_ptr<Source> source = make();
  EXPECT_EQ(source->traits().backend, GetParam() == "wsl" ? "nvml" : GetParam());
  for (int read = 0; read < 3; ++read) {
    const Snapshot sample = source->read().value();
    ASSERT_EQ(sample.gpus.size(),
              GetParam() == "demo" ? 3 : 2 + 2 * std::ranges::count(GetParam(), '+'));
    EXPECT_EQ(sample.simulated, GetParam() == "demo");
    EXPECT_THAT(sample.warnings, ::testing::IsEmpty());
    for (std::int64_t index = 0; const Gpu& gpu : sample.gpus) {
      EXPECT_EQ(gpu.index, index++);
      EXPECT_GE(gpu.readings[Metric::temperature], 40);
      EXPECT_GE(gpu.readings[Metric::memory_used], 8 * mib);
      EXPECT_FALSE(gpu.readings[Metric::fan]);
    }
  }
  EXPECT_EQ(source->read().has_value(), source->traits().live);
}

TEST_P(SourceContract, SurvivesARecording) {
  const Snapshot sample = Sampler(make(), {}).sample().value();
  EXPECT_THAT(to_json_line(sample), HasSubstr(R"("fan_pct":null)"));
  Snapshot again = parse_snapshot(to_json_line(sample));
  Assessor().assess(again);
  EXPECT_EQ(to_json_line(again), to_json_line(sample));
}

INSTANTIATE_TEST_SUITE_P(Every, SourceContract,
                         ::testing::Values("nvml", "wsl", "drm", "ascend", "nvml+drm+ascend",
                                           "dcgm", "prometheus", "replay", "demo"));

enum class Mood : std::uint8_t { well, one_gpu, failing, hanging };

class MoodySource : public Source {
 public:
  explicit MoodySource(std::shared_ptr<std::atomic<Mood>> mood) : mood_(std::move(mood)) {}
  Traits traits() const override { return {.backend = "moody"}; }
  std::optional<Snapshot> read() override {
    while (*mood_ == Mood::hanging) std::this_thread::sleep_for(1ms);
    if (*mood_ == Mood::failing) throw RunError("it broke");
    Snapshot sample;
    for (int index = *mood_ == Mood::well ? 1 : 0; index >= 0; --index) {
      sample.gpu(index).name = "card";
      sample.gpu(index).readings.set(Metric::power, 100);
    }
    return sample;
  }

 private:
  std::shared_ptr<std::atomic<Mood>> mood_;
};

TEST(Sampler, AFailureIsFatalAtFirstAndStaleLater) {
  const auto mood = std::make_shared<std::atomic<Mood>>(Mood::failing);
  Sampler sampler(std::make_unique<MoodySource>(mood), {});
  EXPECT_THROW(sampler.sample(), RunError);
  *mood = Mood::well;
  EXPECT_FALSE(sampler.sample().value().gpus.at(1).stale_reason);
  *mood = Mood::one_gpu;
  const Snapshot partial = sampler.sample().value();
  EXPECT_FALSE(partial.gpus.at(0).stale_reason);
  EXPECT_TRUE(partial.gpus.at(1).stale_reason);
  EXPECT_EQ(partial.gpus.at(1).name, "card");
  *mood = Mood::failing;
  const Gpu failed = sampler.sample().value().gpus.at(0);
  EXPECT_EQ(failed.stale_reason, "it broke");
  EXPECT_TRUE(failed.readings.empty());
  EXPECT_FALSE(failed.health);
}

TEST(Feed, AHangGivesStaleSamplesWithNoOldReadingsUntilItEnds) {
  const auto mood = std::make_shared<std::atomic<Mood>>(Mood::well);
  Feed feed(std::make_unique<Sampler>(std::make_unique<MoodySource>(mood), SamplerOptions()), 5ms,
            50ms);
  const auto wait_for = [&](bool stale) {
    for (int tries = 0; tries < 3000; ++tries) {
      const std::optional<Snapshot> sample = feed.next(10ms);
      if (sample && sample->gpus.at(0).stale_reason.has_value() == stale) return sample->gpus[0];
    }
    return Gpu();
  };
  EXPECT_EQ(wait_for(false).readings[Metric::power], 100);
  *mood = Mood::hanging;
  const Gpu stale = wait_for(true);
  EXPECT_THAT(stale.stale_reason.value(), HasSubstr("moody has not answered"));
  EXPECT_TRUE(stale.readings.empty());
  *mood = Mood::well;
  EXPECT_EQ(wait_for(false).readings[Metric::power], 100);
}

}  // namespace
}  // namespace memprof::top

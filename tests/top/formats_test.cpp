#include <sstream>
#include <utility>

#include "cli/top/formats/exposition.hpp"
#include "cli/top/formats/load_log.hpp"
#include "cli/top/formats/log_reader.hpp"
#include "cli/top/formats/scan.hpp"
#include "models/formats/gguf/gguf.hpp"
#include "tests/support/helpers.hpp"

namespace memprof::top {
namespace {

using enum Metric;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr const char* smi_log =
    "timestamp, index, memory.used [MiB], power.draw [W], temperature.gpu\n"
    "2025/01/02 03:04:05.100, 0, 100 MiB, 50.25 W, 31\n"
    "2025/01/02 03:04:05.102, 1, 200 MiB, [N/A], 32\n"
    "2025/01/02 03:04:06.100, 0, 300 MiB, 70.50 W, 33\n"
    "2025/01/02 03:04:06.102, 1, 400 MiB, 80.75 W, 34\n";
constexpr const char* dmon_log =
    "#Entity  FBUSD  POWER   TMPTR\nID\n"
    "GPU 0    100    50.250  31\nGPU 1    200    N/A     32\n"
    "GPU 0    300    70.500  33\nGPU 1    400    80.750  34\n";
constexpr const char* scrapes =
    "DCGM_FI_DEV_FB_USED{gpu=\"0\"} 100\nDCGM_FI_DEV_GPU_TEMP{gpu=\"0\"} 31\n"
    "DCGM_FI_DEV_FB_USED{gpu=\"0\"} 300\nDCGM_FI_DEV_GPU_TEMP{gpu=\"0\"} 33\n";

TEST(Logs, NvidiaSmiAndDmonAgree) {
  const std::vector<Snapshot> smi = read_log(smi_log);
  const std::vector<Snapshot> dmon = read_log(dmon_log);
  ASSERT_EQ(smi.size(), 2);
  ASSERT_EQ(dmon.size(), 2);
  EXPECT_EQ(smi[1].gpus.at(1).readings[memory_used], 400 * mib);
  EXPECT_EQ(smi[1].gpus.at(1).readings[power], 80.75);
  EXPECT_FALSE(smi[0].gpus.at(1).readings[power]);
  EXPECT_DOUBLE_EQ(smi[1].time_unix_s.value() - smi[0].time_unix_s.value(), 1);
  for (const int at : {0, 1, 2, 3}) {
    EXPECT_EQ(smi[at / 2].gpus.at(at % 2).readings, dmon[at / 2].gpus.at(at % 2).readings);
  }
}

TEST(Logs, ACutAtAnyByteNeverGivesAWrongValue) {
  for (const std::string log : {smi_log, dmon_log, scrapes}) {
    const std::vector<Snapshot> whole = read_log(log);
    for (std::size_t size = log.find("33") - 12; size < log.size(); ++size) {
      const std::vector<Snapshot> cut = read_log(log.substr(0, size));
      const Snapshot& last = cut.back();
      for (const Gpu& gpu : last.gpus) {
        const Readings& truth = whole.at(cut.size() - 1).find_gpu(gpu.index)->readings;
        for (const Metric metric : {memory_used, power, temperature}) {
          EXPECT_TRUE(!gpu.readings[metric] || gpu.readings[metric] == truth[metric])
              << log.substr(0, size);
        }
      }
    }
  }
}

TEST(Logs, ReadAlikeInPiecesOfAnySize) {
  std::string crlf;
  for (const char c : std::string_view(smi_log)) crlf += c == '\n' ? "\r\n" : std::string(1, c);
  for (std::size_t step = 1; step < 9; ++step) {
    std::size_t place = 0;
    LogReader reader([&] {
      return crlf.substr(std::exchange(place, std::min(place + step, crlf.size())), step);
    });
    reader.next();
    const Snapshot last = reader.next().value();
    EXPECT_EQ(last.gpus.at(1).readings[temperature], 34);
    EXPECT_THAT(last.warnings, IsEmpty());
    EXPECT_FALSE(reader.next());
  }
}

TEST(Logs, AnImpossibleOrAmbiguousCellIsAWarningAndNoValue) {
  for (const std::string cell : {"12 GiB", "1.024 MiB", "\"1,024\"", "-5", "lots"}) {
    const Snapshot sample =
        read_log("index, memory.used, temperature.gpu\n0, " + cell + ", 30\n")[0];
    EXPECT_FALSE(sample.gpus.at(0).readings[memory_used]) << cell;
    EXPECT_THAT(sample.warnings, ElementsAre(HasSubstr("line 2: memory.used cannot be")));
  }
  const Snapshot ratio = read_log("#Entity DRAMA\nGPU 0 70.000\n")[0];
  EXPECT_TRUE(ratio.gpus.at(0).readings.empty());
  EXPECT_THAT(ratio.warnings, ElementsAre(HasSubstr("DRAMA cannot be")));
}

TEST(Logs, DcgmBlanksAreAbsentButTrafficOfThatSizeIsNot) {
  const Snapshot sample =
      read_log("#Entity FBUSD POWER PCITX\nGPU 0 2147483634 140737488355330.0 2147483634\n")[0];
  EXPECT_FALSE(sample.gpus.at(0).readings[memory_used]);
  EXPECT_FALSE(sample.gpus.at(0).readings[power]);
  EXPECT_EQ(sample.gpus.at(0).readings[pcie_tx], 2147483634);
  EXPECT_THAT(sample.warnings, IsEmpty());
}

TEST(Logs, AnEmptyDmonCellShiftsNothing) {
  const Snapshot sample =
      read_log("#Entity  GPUTL  MCUTL  TMPTR\nGPU 0    10            30\nGPU 1 10 30\n")[0];
  ASSERT_EQ(sample.gpus.size(), 1);
  EXPECT_FALSE(sample.gpus[0].readings[memory_activity]);
  EXPECT_EQ(sample.gpus[0].readings[temperature], 30);
  EXPECT_THAT(sample.warnings, ElementsAre(HasSubstr("line 3")));
}

TEST(Logs, GpusWithoutAnIndexAreToldApartByTimeWithAWarning) {
  const std::vector<Snapshot> samples = read_log(
      "timestamp, memory.used\n2025/01/02 03:04:05.100, 1\n2025/01/02 03:04:05.103, 2\n"
      "2025/01/02 03:04:06.100, 3\n2025/01/02 03:04:06.103, 4\n");
  ASSERT_EQ(samples.size(), 2);
  EXPECT_EQ(samples[1].gpus.at(1).readings[memory_used], 4 * mib);
  EXPECT_THAT(samples[1].warnings, ElementsAre(HasSubstr("no index")));
}

TEST(Logs, RefusalsNameTheCause) {
  EXPECT_INPUT_ERROR(read_log(""), "empty");
  EXPECT_INPUT_ERROR(read_log("GPU 0  40  100\n"), "no header");
  EXPECT_INPUT_ERROR(read_log("7 %, 2 MiB\n"), "no header");
  EXPECT_INPUT_ERROR(read_log("load, heat\n7, 2\n"), "memprof knows: load, heat");
  EXPECT_INPUT_ERROR(read_log("memory.used, name\n"), "no readings");
  EXPECT_INPUT_ERROR(read_log("hello\n"), "not a memprof recording");
  EXPECT_INPUT_ERROR(read_log(R"({"format":"memprof.profile"})"), "memprof.snapshot");
  EXPECT_INPUT_ERROR(read_log(R"({"format":"memprof.snapshot","version":2})"),
                     "version 2, and this memprof reads version 1");
  EXPECT_INPUT_ERROR(read_log("DCGM_FI_DEV_GPU_TEMP{gpu=\"0\",UUID=\"a\"} "
                              "1\nDCGM_FI_DEV_GPU_TEMP{gpu=\"0\",UUID=\"b\"} 2\n"),
                     "one host");
}

TEST(Exposition, ReadsEscapesTimestampsAndNewerNames) {
  const Series series = parse_series(R"(a:b{x="1\"} \\",y="",} 1e3 1700000000)").value();
  EXPECT_EQ(series.label("x"), R"(1"} \)");
  EXPECT_FALSE(series.label("y"));
  EXPECT_EQ(series.value, 1000);
  EXPECT_FALSE(parse_series("a NaN").value().value);
  EXPECT_FALSE(parse_series(R"(a{x="1} 2)"));
  const Gpu gpu =
      read_log(
          "DCGM_FI_DEV_GPU_UTIL_RATIO{gpu=\"0\"} 0.57\nDCGM_FI_DEV_FB_USED_BYTES{gpu=\"0\"} 4096\n")
          [0]
              .gpus.at(0);
  EXPECT_EQ(gpu.readings[gpu_util], 57);
  EXPECT_EQ(gpu.readings[memory_used], 4096);
}

TEST(Exposition, AMigInstancesMemoryIsNotTheCards) {
  const Snapshot sample = read_log(
      "DCGM_FI_DEV_FB_USED{gpu=\"0\",GPU_I_ID=\"1\"} "
      "5\nDCGM_FI_DEV_GPU_TEMP{gpu=\"0\",GPU_I_ID=\"1\"} 40\n")[0];
  EXPECT_FALSE(sample.gpus.at(0).readings[memory_used]);
  EXPECT_EQ(sample.gpus.at(0).readings[temperature], 40);
  EXPECT_EQ(sample.gpus.at(0).instances.at(0).readings[memory_used], 5 * mib);
  EXPECT_THAT(sample.warnings, IsEmpty());
}

TEST(Exposition, NewerNamesGiveWhatTheOlderDo) {
  const auto readings = [](const std::vector<std::pair<std::string, std::string>>& values) {
    std::string text;
    for (const auto& [name, value] : values)
      text.append("DCGM_FI_DEV_").append(name).append("{gpu=\"0\"} ").append(value) += '\n';
    return read_log(text).at(0).gpus.at(0).readings;
  };
  const Readings newer = readings({{"SM_CLOCK_HERTZ", "1.98e9"},
                                   {"MEMORY_CLOCK_HERTZ", "2619000000"},
                                   {"GPU_ENERGY_JOULES_TOTAL", "2147483634"},
                                   {"BOARD_POWER_LIMIT_ENFORCED_WATTS", "700"}});
  EXPECT_EQ(newer[sm_clock], 1980);
  EXPECT_EQ(newer, readings({{"SM_CLOCK", "1980"},
                             {"MEM_CLOCK", "2619"},
                             {"TOTAL_ENERGY_CONSUMPTION", "2147483634000"},
                             {"ENFORCED_POWER_LIMIT", "700"}}));
}

TEST(Logs, DmonsInstancesGoUnderACardWhereverTheirRowsAre) {
  const std::string tick = "GPU-I 7 0.900\nGPU 3 0.400\nGPU-I 8 0.100\n";
  const std::vector<Snapshot> samples = read_log("#Entity SMACT\n" + tick + tick);
  ASSERT_EQ(samples.size(), 2);
  ASSERT_EQ(samples[1].gpus.size(), 1);
  EXPECT_EQ(samples[1].gpus[0].readings[sm_active], 40);
  EXPECT_EQ(samples[1].gpus[0].instances.at(1).readings[sm_active], 10);
  EXPECT_THAT(samples[1].warnings, IsEmpty());
}

std::vector<std::string> figures_of(std::string_view text, const char* title = "") {
  LoadLog log(title);
  while (!text.empty()) log.add(take_line(text));
  std::vector<std::string> lines;
  for (const Figure& figure : log.figures()) {
    lines.push_back(std::string(spelled(figure.bucket)) + ' ' + spelled(figure.location) + ' ' +
                    std::to_string(figure.bytes / mib));
  }
  return lines;
}

std::string load_of(const std::string& weights, const std::string& cache) {
  return "llama_model_loader: loaded meta data with 1 pairs and 2 tensors from a.gguf (version "
         "GGUF V3)\n"
         "load_tensors: CUDA0 model buffer size = " +
         weights +
         " MiB\n"
         "llama_context: n_ctx = 512\n"
         "llama_kv_cache: CUDA0 KV buffer size = " +
         cache +
         " MiB\n"
         "llama_kv_cache: CUDA0 KV buffer size = " +
         cache +
         " MiB\n"
         "sched_reserve: CUDA_Host compute buffer size = 9.00 MiB\n"
         "sched_reserve: CUDA_Host compute buffer size = 7.00 MiB\n";
}

TEST(LoadLog, CountsBothCachesButNeitherARehearsalNorALineRepeated) {
  const std::string start = "srv load_model: loading model 'a.gguf'\n";
  const std::string log = start + load_of("0.00", "0.00") + load_of("100.00", "20.00");
  EXPECT_THAT(figures_of(log), ElementsAre("weights gpu 100", "kv_cache gpu 40", "compute host 7"));
  EXPECT_THAT(figures_of(log + start), IsEmpty()) << "a restart that prints no sizes";
  EXPECT_THAT(figures_of(load_of("1.00", "1.00") + load_of("5.00", "3.00")),
              ElementsAre("weights gpu 5", "kv_cache gpu 6", "compute host 7"));
}

TEST(LoadLog, ReadsOlderBuildsAndVllm) {
  EXPECT_THAT(figures_of("Model\u00a0loading took 3.00\u00a0GiB\n"),
              ElementsAre("weights gpu 3072"));
  EXPECT_THAT(figures_of("llm_load_tensors: CPU buffer size = 70.31 MiB\nllm_load_tensors: CUDA0 "
                         "buffer size = 4095.05 MiB\n"),
              ElementsAre("weights gpu 4095", "weights host 70"));
  EXPECT_THAT(
      figures_of(
          "Loading weights took 1.03 seconds\nModel loading took 3.00 GiB memory and 3.2 seconds\n"
          "Available KV cache memory: 15.50 GiB\nGraph capturing finished in 3 secs, took 0.50 "
          "GiB\n"),
      ElementsAre("weights gpu 3072", "kv_cache gpu 15872", "compute gpu 512"));
}

TEST(LoadLog, AProjectorsBuffersAddToTheModelsInLlamaCpp1) {
  const std::string projector =
      "mtmd_backends: using CUDA0 backend\nload_hparams: model size:         50.00 MiB\n"
      "mtmd_context:  CUDA_Host compute buffer size =     3.00 MiB\n";
  const std::string log =
      "srv    load_model: loading model 'org/repo:Q4_K_M'\n" + projector +
      load_of("100.00", "20.00") + projector +
      "llama_kv_cache_dsv4: RPC0[10.0.0.1:5] DSV4 csa state buffer size = 2 MiB";
  EXPECT_THAT(figures_of(log), ElementsAre("weights gpu 100", "projector gpu 50", "kv_cache gpu 40",
                                           "kv_cache any 2", "compute host 10"));
}

TEST(LoadLog, VllmsLastLoadAndItsPoolsFinalSizeCount) {
  const std::string older =
      "Starting to load model a/b...\nModel loading took 9.00 GiB memory and 1 seconds\n"
      "Available KV cache memory: 50.00 GiB\n";
  const std::string start =
      "Loading model from scratch...\nModel loading took 2.00 GiB memory and 1 seconds\n";
  EXPECT_THAT(figures_of(older + start), ElementsAre("weights gpu 2048"));
  EXPECT_THAT(figures_of(older + start + "Available KV cache memory: 3.00 GiB\n" +
                         "Extended KV cache to 77 blocks (4.00 GiB).\n"),
              ElementsAre("weights gpu 2048", "kv_cache gpu 4096"));
  EXPECT_THAT(figures_of(start + "Initial free memory 70.00 GiB, reserved 1.00 GiB memory for KV "
                                 "Cache as specified by kv_cache_memory_bytes config"),
              ElementsAre("weights gpu 2048", "kv_cache gpu 1024"));
  EXPECT_THAT(figures_of("model weights take 2.00GiB; non_torch_memory takes 0.09GiB; the rest of "
                         "the memory reserved for KV Cache is 5.00GiB."),
              ElementsAre("weights gpu 2048", "kv_cache gpu 5120"));
  EXPECT_THAT(figures_of("Actual usage is 2.0 GiB for weight, 1.0 GiB for peak activation, 0.1 GiB "
                         "for non-torch memory, and 0.5 GiB for CUDAGraph memory. Current kv cache "
                         "memory in use is 7.0 GiB."),
              ElementsAre("weights gpu 2048", "kv_cache gpu 7168", "compute gpu 512"));
  EXPECT_THAT(figures_of("Memory profiling results: total_gpu_memory=79.10GiB "
                         "kv_cache_size=6.00GiB gpu_memory_utilization=0.90"),
              ElementsAre("kv_cache gpu 6144"));
}

TEST(LoadLog, ARankGetsItsOwnSizesAndRanksNeverAddUp) {
  const char* vllm =
      "(Worker_PP0 pid=7) INFO Model loading took 1.00 GiB memory\n"
      "(Worker_PP1 pid=8) INFO Model loading took 2.00 GiB memory\n"
      "(Worker_PP0 pid=7) INFO Available KV cache memory: 3.00 GiB\n";
  EXPECT_THAT(figures_of(vllm, "VLLM::Worker_PP1"),
              ElementsAre("weights gpu 2048", "kv_cache gpu 3072"));
  const std::string sglang =
      "[2026-08-01 23:39:00] server_args={'model_path': 'a/b', 'port': 30000}\n"
      "[2026-08-01 23:39:39 TP0] Load weight end. avail mem=47.80 GB, mem usage=1.00 GB.\n"
      "[2026-08-01 23:39:39 TP1] Load weight end. avail mem=47.80 GB, mem usage=2.00 GB.\n"
      "[2026-08-01 23:39:40 TP1] Mamba Cache is allocated. max_mamba_cache_size: 9, conv_state "
      "size: 0.25GB, ssm_state size: 0.75GB\n"
      "[2026-08-01 23:39:41 TP1] KV Cache VA upper bound. #tokens: 9, KV size: 70.00 GB\n"
      "[2026-08-01 23:39:42 TP1] Post-capture KV sizing: KV cache allocated. #tokens: 9, KV size: "
      "4.00 GB, avail mem=1.00 GB\n";
  EXPECT_THAT(figures_of(sglang + sglang, "sglang::scheduler_TP1"),
              ElementsAre("weights gpu 2048", "kv_cache gpu 5120"));
  EXPECT_THAT(figures_of(sglang, "sglang"), ElementsAre("weights gpu 1024", "kv_cache gpu 5120"));
}

TEST(LoadLog, OllamasLastLoadCountsAndItsForecastGivesWayToLlamaCpps) {
  const auto sizes = [](const std::string& device) {
    return "level=INFO msg=\"model weights\" device=" + device + " size=\"1.5 GiB\"\n" +
           "level=INFO msg=\"total memory\" size=\"1.5 GiB\"\n";
  };
  const std::string probe = "msg=\"starting runner\" cmd=\"ollama runner --port 1\"\n";
  EXPECT_THAT(figures_of(sizes("CUDA0") + sizes("CUDA1") + probe), ElementsAre("weights gpu 1536"));
  EXPECT_THAT(figures_of(sizes("CUDA0") + load_of("5.00", "3.00")),
              ElementsAre("weights gpu 5", "kv_cache gpu 6", "compute host 7"));
  EXPECT_THAT(figures_of(load_of("5.00", "3.00") +
                         "msg=\"starting runner\" cmd=\"ollama runner --model b --port 1\"\n" +
                         sizes("CPU")),
              ElementsAre("weights host 1536"));
}

TEST(Gguf, RefusesWhatIsNotAWholeHeader) {
  const auto read = [](const std::string& bytes) {
    std::istringstream file(bytes);
    return read_gguf(file, std::ssize(bytes));
  };
  const std::string start("GGUF\3\0\0\0", 8);
  EXPECT_EQ(read(start + std::string(16, '\0')).tensor_count, 0);
  EXPECT_INPUT_ERROR(read("PK\3\4"), "not a GGUF");
  EXPECT_INPUT_ERROR(read(std::string("GGUF\1\0\0\0", 8)), "version 1");
  EXPECT_INPUT_ERROR(read(start + "\1"), "cut short");
  EXPECT_INPUT_ERROR(read(start + std::string(16, '\xFF')), "damaged");
}

}  // namespace
}  // namespace memprof::top

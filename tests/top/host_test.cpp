#include "base/text.hpp"
#include "cli/top/host/process_table.hpp"
#include "cli/top/host/recognise.hpp"
#include "cli/top/host/secrets.hpp"
#include "tests/support/helpers.hpp"

namespace memprof::top {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(Secrets, AreHiddenInEveryForm) {
  for (const char* line : {"s|--api-key|SECRET",
                           "s|--api_key=SECRET",
                           "s|--api-key|a|SECRET|--port|1",
                           "s|--api-key|-SECRET",
                           "s|--api-key|two SECRET words",
                           "s|-hft|SECRET",
                           "s|--HF-TOKEN|SECRET",
                           "sh|-c|s --api-key SECRET",
                           "env|VLLM_API_KEY=SECRET|s",
                           "s|--url|https://me:SECRET@host/x",
                           "s|https://host/x?sig=SECRET",
                           R"(s|--config|{"api_key": "SECRET"})",
                           R"(s|{"a":1,"password":"SECRET"})",
                           "s|-H|Authorization: Bearer SECRET",
                           "s|sk-SECRET0123456789abcdef",
                           "s|--token|--api-key|-SECRET",
                           "curl|-u|admin:SECRET",
                           "wandb|login|SECRET",
                           "s|--jwt|SECRET",
                           "git|clone|github_pat_SECRET",
                           "mysql|-pSECRET",
                           "s|--model|a|SECRET"}) {
    EXPECT_THAT(without_secrets(split_at(line, '|')), Not(HasSubstr("SECRET"))) << line;
  }
}

TEST(Secrets, LeaveTheRestAlone) {
  const std::string plain =
      "vllm serve /m/hf_models/task-a --max-num-batched-tokens 8 --tokenizer t --host=0.0.0.0:80";
  EXPECT_EQ(without_secrets(split_at(plain, ' ')), plain);
  EXPECT_EQ(without_secrets({"s", "--api-key", "k", "-c", "512"}), "s --api-key *** -c 512");
}

TEST(Recognise, AServerByItsProgramAndNotByAnArgument) {
  EXPECT_EQ(server_of({"/opt/my tools/llama-server", "-m", "a"}), Server::llama_cpp);
  EXPECT_EQ(server_of({"python3", "-u", "-m", "vllm.entrypoints.openai.api_server"}), Server::vllm);
  EXPECT_EQ(server_of({"/env/bin/python3.12", "/env/bin/vllm", "serve"}), Server::vllm);
  EXPECT_EQ(server_of({"VLLM::EngineCore"}), Server::vllm);
  EXPECT_EQ(server_of({"llama", "serve", "-hf", "a/b"}), Server::llama_cpp);
  EXPECT_EQ(server_of({"llama", "download", "serve"}), Server::none);
  EXPECT_EQ(server_of({"python3", "-m", "sglang.launch_server"}), Server::sglang);
  EXPECT_EQ(server_of({"sglang::scheduler_TP0"}), Server::sglang);
  EXPECT_EQ(server_of({"/home/a/.lmstudio/.internal/utils/node", "-e", "x"}), Server::lm_studio);
  EXPECT_EQ(server_of({"/home/a/.lmstudio/extensions/backends/b/llama-server"}), Server::lm_studio);
  EXPECT_EQ(server_of({"/opt/lm-studio/lm-studio", "--type=gpu-process"}), Server::none);
  EXPECT_EQ(server_of({"tail", "-f", "llama-server"}), Server::none);
  EXPECT_EQ(server_of({"python", "plot.py", "vllm"}), Server::none);
  EXPECT_EQ(flag_value({"s", "--ctx_size=1", "-c", "2"}, {"-c", "--ctx-size"}), "2");
}

TEST(Recognise, EachVendorsLibraries) {
  for (const auto& [file, name] : {std::pair("/opt/rocm/lib/libamdhip64.so.7", "HIP"),
                                   {"/usr/lib/libvulkan_radeon.so", "Vulkan"},
                                   {"/opt/intel/lib/libsycl.so.8", "SYCL"},
                                   {"/usr/lib/libonnxruntime.so.1", "ONNX Runtime"}}) {
    EXPECT_EQ(runtime_of({"a"}, {file}), name);
    EXPECT_THAT(libraries_of({file, "/usr/lib/libllama.so"}), ElementsAre("llama.cpp", name));
  }
}

class FakeProc : public ::testing::Test {
 protected:
  FakeProc() { folder.write("stat", "cpu 0 0 0 0\nbtime 1000\n"); }

  void add(int pid, const std::string& maps, int cpu_ticks = 0, int start_ticks = 500) const {
    const std::string base = std::to_string(pid) + '/';
    folder.write(base + "stat", std::to_string(pid) + " (a) (b) S 1 0 0 0 0 0 0 0 0 0 " +
                                    std::to_string(cpu_ticks) + " 0 0 0 0 0 1 0 " +
                                    std::to_string(start_ticks) + " 0 256 0\n");
    folder.write(base + "cmdline", std::string("python\0train.py\0", 16));
    folder.write(base + "maps",
                 "0-1 r-xp 0 0:0 1   " + maps + "\n0-1 r-xp 0 0:0 1   /lib/libtorch_cuda.so\n");
    folder.write(base + "cgroup", "0::/system.slice/slurmstepd.scope/job_4242/step_0\n");
  }

  std::vector<Process> described(ProcessTable& table, std::int64_t pid, double now_s) const {
    std::vector<Process> processes = {{.pid = pid, .gpus = {{0, gib}}}};
    table.describe(processes, {}, now_s);
    return processes;
  }

  testing::TemporaryFolder folder;
  Procfs proc{folder.path()};
};

TEST_F(FakeProc, DescribesAProcessAndStartsAfreshWhenItsPidIsReused) {
  add(7, "/dev/nvidiactl");
  ProcessTable table(proc);
  const Process first = described(table, 7, 0)[0];
  EXPECT_EQ(first.name, "train.py");
  EXPECT_EQ(first.runtime, "PyTorch");
  EXPECT_EQ(first.kind, Kind::ml);
  EXPECT_EQ(first.slurm_job, "4242");
  EXPECT_EQ(first.start_time_unix_s, 1005);
  EXPECT_EQ(first.ram_bytes, mib);
  EXPECT_FALSE(first.cpu_pct);
  add(7, "/dev/nvidiactl", 300);
  EXPECT_EQ(described(table, 7, 2)[0].cpu_pct, 150);
  add(7, "/dev/nvidiactl", 900, 700);
  EXPECT_FALSE(described(table, 7, 3)[0].cpu_pct);
}

TEST_F(FakeProc, AHostsPidIsNotTakenForTheLocalProcessThatHasIt) {
  add(7, "/lib/libc.so.6");
  ProcessTable table(proc);
  const Process stranger = described(table, 7, 0)[0];
  EXPECT_EQ(stranger.match, Match::none);
  EXPECT_FALSE(stranger.name || stranger.ram_bytes);
  EXPECT_EQ(stranger.gpu_memory_bytes(), gib);

  add(8, "/dev/nvidia-uvm");
  const Process guessed = described(table, 7, 20)[0];
  EXPECT_EQ(guessed.match, Match::guessed);
  EXPECT_EQ(guessed.pid, 8);
  add(9, "/dev/nvidia-uvm");
  EXPECT_EQ(described(table, 7, 40)[0].match, Match::none);
}

TEST_F(FakeProc, ListenersAreItsOwnAndOnLoopback) {
  const auto row = [](const std::string& address, const char* state, int inode) {
    return "0: " + address + " 0:0 " + state + " 0:0 0:0 0 0 0 " + std::to_string(inode) + " 1\n";
  };
  folder.write("net/tcp", row("0100007F:1F90", "0A", 1) + row("00000000:0050", "0A", 2) +
                              row("0500000A:0051", "0A", 3) +   // 10.0.0.5
                              row("0100007F:0052", "01", 4) +   // connected
                              row("0100007F:0053", "0A", 99) +  // another's
                              row("00000000:0054", "0A", 5) +
                              row("0100007F:0054", "0A", 98));  // shadowed
  folder.write("net/tcp6", row("00000000000000000000000001000000:0055", "0A", 6));
  std::filesystem::create_directories(folder.path() / "7/fd");
  for (int inode = 1; inode <= 6; ++inode) {
    std::filesystem::create_symlink("socket:[" + std::to_string(inode) + ']',
                                    folder.path() / "7/fd" / std::to_string(inode));
  }
  const std::vector<Listener> listeners = proc.loopback_listeners(7);
  const auto at = [](const char* address) { return ::testing::Field(&Listener::address, address); };
  ASSERT_THAT(listeners, ElementsAre(at("127.0.0.1:8080"), at("127.0.0.1:80"), at("[::1]:85")));
  std::filesystem::remove(folder.path() / "7/fd/1");
  EXPECT_FALSE(listeners[0].is_still_held());
  EXPECT_TRUE(listeners[1].is_still_held());
}

TEST_F(FakeProc, SystemCpuIsBusyTimeBetweenTwoReadings) {
  folder.write("meminfo", "MemTotal:  4096 kB\nMemFree: 1 kB\nMemAvailable:  1024 kB\n");
  SystemMeter meter(proc);
  EXPECT_FALSE(meter.read(0).cpu_pct);
  folder.write("stat", "cpu  20 0 5 70 5 0 0 0 20 0\n");
  EXPECT_EQ(meter.read(1).cpu_pct, 25);
  EXPECT_EQ(meter.read(1).ram_used_bytes, 3 * mib);
}

}  // namespace
}  // namespace memprof::top

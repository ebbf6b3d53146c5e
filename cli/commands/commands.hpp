// Each command's flags, as typed, and the function that runs it and returns the exit status.
// bindings.cpp binds the flags.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/console/output.hpp"
#include "cli/request/request.hpp"

namespace memprof::cli {

inline constexpr int exit_gate_failed = 1;
inline constexpr int exit_bad_input = 2;
inline constexpr int exit_run_failed = 3;
/// `exec` leaves the others to its program.
inline constexpr int exit_exec_failed = 125;

struct RunFlags {
  RequestFlags request;
  Flag profile_path;
  bool no_advice = false;
  Flag launcher;
  Flag jobs;
  bool resume = false;
  OutputFlags output;
};
int run_command(const RunFlags& flags);

struct ReportFlags {
  std::vector<std::string> files;
  Flag llm_url;
  Flag llm_model;
  Flag llm_timeout;
  OutputFlags output;
};
int report_command(const ReportFlags& flags);

struct CompareFlags {
  std::string base;
  std::string next;
  Flag max_growth;
  Flag max_reserved_growth;
  Flag max_host_growth;
  Flag budget;
  Flag ram;
  Flag max_slowdown;
  bool across_devices = false;
  bool no_leaks = false;
  OutputFlags output;
};
int compare_command(const CompareFlags& flags);

struct HistoryFlags {
  std::vector<std::string> files;
  Flag least_move;
  OutputFlags output;
};
int history_command(const HistoryFlags& flags);

struct QuestionFlags {
  RequestFlags request;
  OutputFlags output;
};
int fit_command(const QuestionFlags& flags);
int plan_command(const QuestionFlags& flags);

struct CheckFlags : QuestionFlags {
  Flag file;
  Flag service;
  Flag profile_path;
};
int check_command(const CheckFlags& flags);

struct ExecFlags {
  Flag gpu;
  Flag gpu_memory;
  Flag gpu_count;
  Flag ram;
  Flag device;
  Flag until_healthy;
  Flag weights;
  Flag steps;
  Flag search;
  Flag prices;
  bool rerun = false;
  Flag label;
  bool no_split = false;
  bool no_stacks = false;
  std::vector<std::string> allow_writes;
  bool allow_network = false;
  Flag profile_path;
  std::vector<std::string> program;
  OutputFlags output;
};
int exec_command(const ExecFlags& flags);

struct TopFlags {
  Flag backend;
  Flag source;
  Flag devices;
  Flag interval;
  Flag duration;
  Flag record;
  Flag pid;
  Flag load_log;
  Flag export_port;
  bool demo = false;
  bool once = false;
  bool list_devices = false;
  bool no_system = false;
  bool no_host = false;
  OutputFlags output;
};

int top_command(const TopFlags& flags);

struct ServeFlags {
  Flag port;
  Flag folder;
  Flag max_queue;
  Flag max_run_seconds;
  Flag max_body;
};
int serve_command(const ServeFlags& flags);

struct ListFlags {
  std::string what;
  OutputFlags output;
};
int list_command(const ListFlags& flags);

}  // namespace memprof::cli

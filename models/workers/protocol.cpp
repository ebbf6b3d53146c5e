#include "models/workers/protocol.hpp"

#include "profile/run_fields.hpp"

namespace memprof {

void describe(auto& f, Greeting& greeting) {
  f.required("version", greeting.version);
  f.required("device", greeting.device);
  f.if_set("card", greeting.card);
  f.if_set("python", greeting.python);
}

void describe(auto& f, DecoderModel& model) {
  f.required("config", model.config);
  f.if_set("folder", model.folder);
  f.if_set("quality_tokens", model.quality_tokens);
}

void describe(auto& f, Script& script) {
  f.required("script", script.file);
  f.required("input_shapes", script.input_shapes);
}

template <class Fields>
void describe(Fields& f, Task& task) {
  if (Fields::reading && f.object.contains("script")) task.model = Script{};
  std::visit([&](auto& model) { describe(f, model); }, task.model);
  f.always("number", task.number);
  f.required("workload", task.workload);
  f.always("repeats", task.repeats);
  f.if_set("capacity_bytes", task.capacity_bytes);
}

void describe(auto& f, Ready& ready) {
  f.required("device", ready.device);
  f.required("libtorch", ready.libtorch);
  f.required("cuda", ready.cuda);
  f.always("identity", ready.identity);
  f.always("bandwidth_gb_per_s", ready.bandwidth_gb_per_s);
}

void describe(auto& f, Counts& counts) {
  f.required("parameters", counts.parameters);
  f.if_set("vision_parameters", counts.vision_parameters);
}

void describe(auto& f, Reply& reply) {
  f.always("memprof", reply.version);
  f.if_set("ready", reply.ready);
  f.if_set("refused", reply.refused);
  f.always("bad_input", reply.bad_input);
  f.if_set("step", reply.step);
  f.if_set("task", reply.task);
  f.if_set("run", reply.run);
  f.if_set("counts", reply.counts);
}

std::string python_of(const std::string& chosen) {
  const char* usual = std::getenv("MEMPROF_PYTHON");
  return !chosen.empty() ? chosen : usual != nullptr ? usual : "python3";
}

template <class Message>
std::string encode(const Message& message) {
  return compact_json(to_json_value(message)) + '\n';
}

template <class Message>
Message decode(std::string_view line) {
  return from_json_value<Message>(parse_json(line));
}

template std::string encode(const Greeting&);
template std::string encode(const Task&);
template std::string encode(const Reply&);
template Greeting decode(std::string_view);
template Task decode(std::string_view);
template Reply decode(std::string_view);

}  // namespace memprof

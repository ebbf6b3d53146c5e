#include "models/runtimes/change.hpp"

#include "models/runtimes/options.hpp"
#include "models/runtimes/runtime.hpp"

namespace memprof {

void set_axis(Workload& workload, Axis axis, std::int64_t value) {
  if (axis == Axis::batch) workload.batch = value;
  if (axis == Axis::gpus) workload.options.tp = value;
  if (axis != Axis::context) return;
  workload.context = value;
  if (const auto flags = runtime_of(workload.options).flags)
    workload.options.settings.erase(flags().length_setting);
}

Change option_change(std::string action, const std::string& key, const std::string& value,
                     Harm harm) {
  std::vector<std::string> flags = {OptionText{key.c_str()}.flag(), value};
  std::erase(flags, "");
  return {.action = std::move(action),
          .flags = flags,
          .apply = [=](Workload& workload) { set_option(workload.options, key, value); },
          .harm = harm};
}

Change dtype_change(std::string action, Dtype dtype, Harm harm) {
  return {.action = std::move(action),
          .flags = {"--dtype", name_of(dtype)},
          .apply = [=](Workload& workload) { workload.dtype = dtype; },
          .harm = harm};
}

Change trimmed_length(std::int64_t context) {
  return {.action = "a server for contexts of up to " + std::to_string(context),
          .flags = {"--context", std::to_string(context)},
          .apply = [=](Workload& workload) { set_axis(workload, Axis::context, context); }};
}

Change combined(std::span<const Change> changes) {
  Change all;
  const auto append = [](std::string& list, const std::string& item, const char* separator) {
    list += (list.empty() || item.empty() ? "" : separator) + item;
  };
  for (const Change& change : changes) {
    append(all.action, change.action, " + ");
    for (const auto& [program, setting] : change.settings)
      append(all.settings[program], changes.size() > 1 && setting == always_so ? "" : setting,
             "; ");
    all.flags.insert(all.flags.end(), change.flags.begin(), change.flags.end());
    all.harm = std::max(all.harm, change.harm);
    all.has_other_kernels |= change.has_other_kernels;
  }
  all.apply = [parts = std::vector(changes.begin(), changes.end())](Workload& workload) {
    for (const Change& part : parts) part.apply(workload);
  };
  return all;
}

}  // namespace memprof

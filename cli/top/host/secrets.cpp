#include "cli/top/host/secrets.hpp"

#include <algorithm>

#include "base/regex.hpp"
#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"

namespace memprof::top {
namespace {

constexpr const char* hidden = "***";
/// A longer word is hidden unread.
constexpr std::size_t longest_shown = 512;

/// Of vLLM, SGLang, llama.cpp, Ollama and common training scripts, with dashes for underscores.
constexpr std::string_view number_flags =
    "-b -c -dp -ngl -np -pp -t -tp -ts -ub --batch-size --block-size --chunked-prefill-size "
    "--context-length --cpu-offload-gb --ctx-size --data-parallel-size --dp-size --epochs "
    "--ep-size --gpu-layers --gpu-memory-utilization --gradient-accumulation-steps "
    "--learning-rate --local-rank --lr --max-length --max-model-len --max-num-batched-tokens "
    "--max-num-seqs --max-running-requests --max-steps --max-total-tokens --mem-fraction-static "
    "--n-cpu-moe --n-gpu-layers --nnodes --node-rank --nproc-per-node --num-train-epochs "
    "--parallel --per-device-train-batch-size --pipeline-parallel-size --port --pp-size "
    "--tensor-parallel-size --tensor-split --threads --tp --tp-size --ubatch-size";
constexpr std::string_view name_flags =
    "-ctk -ctv -fa -hf -m -md --alias --attention-backend --cache-type-k --cache-type-v --device "
    "--dtype --flash-attn --hf-repo --host --kv-cache-dtype --load-format --lora --mmproj --model "
    "--model-draft --model-id --model-name-or-path --model-path --quantization --revision "
    "--served-model-name --split-mode --tokenizer --type serve";
constexpr std::string_view subcommands = "launch run runner serve server";

bool is_listed(std::string_view list, std::string word) {
  std::ranges::replace(word, '_', '-');
  return std::ranges::count(words_of(list), word) > 0;
}

bool matches(std::string_view word, const std::regex& pattern) {
  return word.size() <= longest_shown && std::regex_match(word.begin(), word.end(), pattern);
}

bool is_flag(const std::string& word) {
  static const std::regex flag("--[a-z][a-z0-9_.-]{0,48}|-[a-zA-Z]");
  return matches(word, flag) ||
         (word.starts_with('-') && (is_listed(number_flags, word) || is_listed(name_flags, word)));
}

/// `flag` is the word before it.
bool is_harmless(const std::string& word, const std::string& flag) {
  static const std::regex number("-?[0-9][0-9.,]*(e-?[0-9]+|[kKmM])?");
  static const std::regex name(R"([\w./~][\w./:+-]*)");
  static const std::regex file(R"([\w./~+-]+\.(py|sh|js|gguf|safetensors))");
  return (is_listed(number_flags, flag) && matches(word, number)) ||
         (is_listed(name_flags, flag) && matches(word, name) && !contains(word, "://")) ||
         matches(word, file) || (!flag.starts_with('-') && is_listed(subcommands, word));
}

}  // namespace

std::string name_without_secrets(std::string name) {
  if (const std::size_t scheme = name.find("://"); scheme != std::string::npos) {
    const std::size_t host = scheme + 3;
    if (const std::size_t at = name.rfind('@'); at != std::string::npos && at > host)
      name.replace(host, at - host, hidden);
  }
  const std::size_t mark = name.find_first_of("?=");
  return mark == std::string::npos ? name : name.substr(0, mark + 1) + hidden;
}

std::string without_secrets(const std::vector<std::string>& arguments) {
  std::vector<std::string> shown;
  std::string previous;
  for (const std::string& argument : arguments) {
    // A shell's -c, or a rewritten process title, has many words in one argument.
    for (const std::string_view piece : words_of(argument)) {
      const std::string word(piece);
      const std::string flag(before(word, "="));
      if (shown.empty()) {
        shown.push_back(name_without_secrets(word));
      } else if (is_flag(flag) && flag != word) {
        const std::string value(after(word, "="));
        shown.push_back(flag + '=' + (is_harmless(value, flag) ? value : hidden));
      } else if (is_flag(word) || is_harmless(word, previous)) {
        shown.push_back(word);
      } else if (shown.back() != hidden) {
        shown.emplace_back(hidden);
      }
      previous = word;
    }
  }
  return joined(shown, " ");
}

}  // namespace memprof::top

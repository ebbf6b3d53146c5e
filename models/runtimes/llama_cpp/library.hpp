// Asks llama.cpp's own library, in the worker memprof-llama, how a server would start.
#pragma once

#include "base/os/process.hpp"
#include "hardware/catalogue.hpp"
#include "models/formats/gguf/gguf.hpp"
#include "models/runtimes/llama_cpp/worker/protocol.hpp"

namespace memprof::llama_cpp {

/// A model's outline as a file that is all hole, and is on no disk. Throws RunError.
class OutlineFile {
 public:
  explicit OutlineFile(const Gguf& gguf);
  /// For any process of this user, while this lives.
  std::string path() const;

 private:
  Descriptor file_;
};

/// For one thread.
class Library {
 public:
  /// Throws RunError if the worker has not been built.
  explicit Library(const Gpu& machine, std::function<bool()> should_stop = {});

  /// Throws InputError, with a clause that says why llama.cpp would not start; or Stopped.
  Start start(const Question& question);

 private:
  std::vector<Card> cards_;
  std::function<bool()> should_stop_;
  std::unique_ptr<Process> process_;
  /// By question. Searches and advice repeat some.
  std::map<std::string, Start> answers_;
};

}  // namespace memprof::llama_cpp

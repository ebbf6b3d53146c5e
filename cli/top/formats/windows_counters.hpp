// Windows' GPU counters, as a PowerShell loop prints them for memprof under WSL.
#pragma once

#include <map>
#include <string_view>

#include "cli/top/snapshot.hpp"

namespace memprof::top {

/// Answers each line of its input with rows for parse_windows_counters, and then "end|" and that
/// line. It ends with its input. CIM's names, unlike Get-Counter's, are alike in every language.
inline constexpr const char* windows_counters_script =
    "$ErrorActionPreference = 'SilentlyContinue'; "
    "$class = 'Win32_PerfRawData_GPUPerformanceCounters_GPU'; "
    "$adapters = Get-ChildItem HKLM:\\SOFTWARE\\Microsoft\\DirectX | Get-ItemProperty; "
    "while ($null -ne ($asked = [Console]::In.ReadLine())) { & { "
    "$adapters | ForEach-Object { 'name|{0:x16}|{1}' -f $_.AdapterLuid, $_.Description }; "
    "Get-CimInstance ($class + 'AdapterMemory') | "
    "ForEach-Object { 'adapter|{0}|{1}' -f $_.Name, $_.DedicatedUsage }; "
    "$machines = (Get-Process vmwp, vmmem, vmmemWSL).Id; "
    "Get-CimInstance ($class + 'ProcessMemory') | "
    "Where-Object { $machines -contains $_.Name.Split('_')[1] } | "
    // What is resident. A process's DedicatedUsage and SharedUsage are what it has committed.
    "ForEach-Object { 'machine|{0}|{1}|{2}' -f $_.Name, $_.LocalUsage, $_.NonLocalUsage }; "
    // Past PowerShell's formatter, which may wrap a long line.
    "'end|' + $asked } | ForEach-Object { [Console]::WriteLine($_) } }";

/// Windows sees a virtual machine as one process, whatever runs inside it.
struct MachineMemory {
  std::int64_t vram_bytes = 0;
  std::int64_t shared_bytes = 0;
};

struct WindowsAdapter {
  std::string name;
  std::int64_t used_bytes = 0;
  /// By Windows' pid.
  std::map<std::int64_t, MachineMemory> machines;
};

/// The adapters that have counters. One with a row that cannot be read is left out.
std::vector<WindowsAdapter> parse_windows_counters(std::string_view text);

}  // namespace memprof::top

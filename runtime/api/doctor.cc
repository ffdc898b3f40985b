#include "runtime/api/doctor.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "autotune/cache/cache_tools.h"
#include "runtime/api/self_test.h"
#include "runtime/devices/drivers.h"
#include "support/error.h"
#include "support/paths.h"

namespace jitattn {
namespace {

namespace fs = std::filesystem;

class Findings {
 public:
  void Fine(std::string_view topic, const std::string& text) { Add(topic, "ok", text, nullptr); }
  // Something that only some users need.
  void Lack(std::string_view topic, const std::string& text, const std::string& advice) {
    Add(topic, "lack", text, advice);
  }
  void Fault(std::string_view topic, const std::string& text, const std::string& advice) {
    Add(topic, "fault", text, advice);
    healthy_ = false;
  }
  // It has run a kernel.
  void Works(std::string_view topic, const std::string& text, const Device& device) {
    Fine(topic, text);
    architectures_.push_back(device.target().architecture());
  }
  const std::vector<std::string>& architectures() const { return architectures_; }
  std::string Text() const { return JsonText({{"healthy", healthy_}, {"findings", list_}}); }

 private:
  void Add(std::string_view topic, const char* status, const std::string& text,
           const Json& advice) {
    list_.push_back({{"topic", topic}, {"status", status}, {"text", text}, {"advice", advice}});
  }

  Json list_ = Json::array();
  std::vector<std::string> architectures_;
  bool healthy_ = true;
};

void ExamineCpu(Device& cpu, Findings& found) {
  try {
    RunSelfTest(cpu, {kDLCPU, 0});
    found.Works("cpu", cpu.id(), cpu);
  } catch (const Error& error) {
    found.Fault("cpu", Format("{}: {}", cpu.id(), error.what()),
                "calls on host arrays fail until that is put right");
  }
}

void ExamineGpus(const Settings& settings, Devices& devices, DLDeviceType type, Findings& found) {
  const bool amd = type == kDLROCM;
  const char* topic = amd ? "hip" : "cuda";
  const auto attempt = [&](const std::function<void()>& look) {
    try {
      look();
    } catch (const Error& error) {
      if (error.fault() == Fault::kUnavailable) {
        found.Lack(topic, error.what(),
                   Format("{} GPUs need it; `tune --target` and `dump` work without one",
                          amd ? "only AMD" : "only NVIDIA"));
      } else {
        found.Fault(topic, error.what(),
                    Format("check that {} works, and that this user may open {}",
                           amd ? "rocminfo" : "nvidia-smi", amd ? "/dev/kfd" : "/dev/nvidia*"));
      }
    }
  };
  attempt([&] {
    devices.For({type, 0});
    const DriverFacts driver = DescribeDriver(settings, type);
    found.Fine(topic, driver.name);
    for (int ordinal = 0; ordinal < driver.gpus; ++ordinal) {
      attempt([&] {
        Device& gpu = devices.For({type, ordinal});
        const std::string name = Format("GPU {}: {}", ordinal, gpu.id());
        try {
          RunSelfTest(gpu, {type, ordinal});
        } catch (const Error& error) {
          Fail(Fault::kDevice, "{}: {}", name, error.what());
        }
        found.Works(topic, name, gpu);
      });
    }
  });
  const char* compiler = amd ? "hiprtc" : "nvrtc";
  try {
    found.Fine(compiler, DescribeRuntimeCompiler(type));
  } catch (const Error& error) {
    found.Lack(compiler, error.what(), "only DeviceCode needs it");
  }
}

// The file, or else the folder that it would be made under.
fs::path NearestExisting(fs::path path) {
  std::error_code absent;
  while (!fs::exists(path, absent) && path.has_relative_path()) path = path.parent_path();
  return path;
}

std::optional<std::string> WhyUnwritable(const fs::path& file) {
  const fs::path folder = NearestExisting(file.parent_path());
  if (!fs::is_directory(folder)) return Format("{} is not a folder", folder.string());
  for (const fs::path& path : {folder, NearestExisting(file)}) {
    if (::access(path.c_str(), W_OK) != 0)
      return Format("{}: {}", path.string(), std::strerror(errno));
  }
  return std::nullopt;
}

// Returns whether it is sound.
bool ExamineFile(std::string_view topic, const std::string& path, Findings& found) {
  const Json cache = VerifyCache(path);
  const Json& counts = cache["counts"];
  for (const Json& fault : cache["faults"]) {
    found.Fault(topic, Format("{}: {}", path, fault.get<std::string>()),
                "calls that need its code must compile instead");
  }
  if (!cache["faults"].empty()) return false;
  found.Fine(topic, Format("{}: {} measured, {} predicted, {} kernels, {} KiB", path,
                           counts["tunings"].dump(), counts["predictions"].dump(),
                           counts["kernels"].dump(), cache["bytes"].get<int64_t>() >> 10));
  return true;
}

// Returns whether a call here could load any of its code.
bool ExamineSystemCache(const std::string& path, Findings& found) {
  if (!ExamineFile("system cache", path, found)) return false;
  const Json contents = ListCache(path);
  for (const Json& code : contents["code"]) {
    if (code["this_release"] == true &&
        std::ranges::count(found.architectures(), code["architecture"].get<std::string>()) > 0) {
      return true;
    }
  }
  found.Lack("system cache",
             Format("{} has no code of this release for a device that works here", path),
             "run `jitattn tune` and `jitattn cache export` with this release, for such a device");
  return false;
}

void ExamineOwnCache(const std::string& path, Findings& found) {
  constexpr auto kNetworkFilesystems =
      std::to_array<uint32_t>({NFS_SUPER_MAGIC, /*Lustre*/ 0x0bd00bd0, /*GPFS*/ 0x47504653,
                               /*CIFS*/ 0xff534d42, /*SMB2*/ 0xfe534d42, /*Ceph*/ 0x00c36400});
  const fs::path nearest = NearestExisting(path);
  if (nearest == path) ExamineFile("cache", path, found);
  if (const auto why = WhyUnwritable(path)) {
    found.Fault(
        "cache", Format("cannot write {} ({})", path, *why),
        "set JITATTN_CACHE to a writable file; a read-only one goes in JITATTN_SYSTEM_CACHE");
  } else if (nearest != path) {
    found.Fine("cache", Format("{}: the first call will make it", path));
  }
  if (struct statfs disk{};
      ::statfs(nearest.c_str(), &disk) == 0 &&
      std::ranges::count(kNetworkFilesystems, static_cast<uint32_t>(disk.f_type)) > 0) {
    found.Lack("cache", "it is on a network filesystem, whose locks may be slow or fail",
               "set JITATTN_CACHE to a local file, and share an export by JITATTN_SYSTEM_CACHE");
  }
  std::error_code absent;
  for (const fs::path& other : fs::directory_iterator(fs::path(path).parent_path(), absent)) {
    if (other.string().starts_with(path + ".damaged-")) {
      found.Lack("cache", Format("a damaged file was set aside as {}", other.string()),
                 "delete it, or try sqlite3's .recover on it");
    }
  }
}

}  // namespace

std::string Diagnose(const Settings& settings, Devices& devices) {
  Findings found;
  ExamineCpu(devices.Named("cpu"), found);
  for (const DLDeviceType type : {kDLCUDA, kDLROCM}) ExamineGpus(settings, devices, type, found);
  if (!settings.cache_path.empty()) ExamineOwnCache(FollowLinks(settings.cache_path), found);
  bool shipped = false;
  for (const std::string& path : settings.cache.system_paths)
    shipped |= ExamineSystemCache(path, found);
  if (settings.cache_path.empty() && shipped) {
    found.Fine("cache", "it is off, so code comes from the system cache, and nothing new is kept");
  } else if (settings.cache_path.empty() && settings.compile == CompileMode::kNever) {
    found.Fault("cache", "it is off and no system cache has code, so no call can run",
                "name a cache that was warmed for this machine in JITATTN_SYSTEM_CACHE");
  } else if (settings.cache_path.empty()) {
    found.Lack("cache", "it is off, so each process compiles afresh",
               "set JITATTN_CACHE to a file");
  }
  if (settings.compile == CompileMode::kNever)
    found.Fine("compile", "JITATTN_COMPILE is never, so a call whose code is in no cache fails");
  if (!settings.record_path.empty()) {
    const fs::path folder = fs::path(settings.record_path).parent_path();
    const auto why = NearestExisting(folder) == folder ? WhyUnwritable(settings.record_path)
                                                       : "its folder does not exist";
    why ? found.Fault("record", Format("cannot write {} ({})", settings.record_path, *why),
                      "set JITATTN_RECORD to a writable file")
        : found.Fine("record", settings.record_path);
  }
  return found.Text();
}

}  // namespace jitattn

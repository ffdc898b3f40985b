/* register LIBRARY MODEL: runs Attention on the provider alone, from C. Prints "6 7". */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const OrtApi* ort;

static void check(OrtStatus* status) {
  if (status == NULL) return;
  puts(ort->GetErrorMessage(status));
  exit(1);
}

int main(int count, char** arguments) {
  if (count != 3) return 2;
  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv* env;
  OrtSessionOptions* options;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
  check(ort->CreateSessionOptions(&options));
  check(ort->AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));

  const OrtEpDevice* const* devices;
  size_t device_count;
  check(ort->RegisterExecutionProviderLibrary(env, "jitattn", arguments[1]));
  check(ort->GetEpDevices(env, &devices, &device_count));
  for (size_t i = 0; i < device_count; ++i) {
    if (strcmp(ort->EpDevice_EpName(devices[i]), "jitattnExecutionProvider") != 0) continue;
    check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, 0, 0, 0));
  }

  OrtSession* session;
  OrtMemoryInfo* host;
  check(ort->CreateSession(env, arguments[2], options, &session));
  check(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &host));
  float data[3][2] = {{0, 1}, {0, 1.0986123F /* log 3 */}, {4, 8}}, *result;
  const int64_t shape[] = {1, 1, 2, 1};
  const char *input_names[] = {"q", "k", "v"}, *output_name = "out";
  OrtValue *inputs[3], *output = NULL;
  for (int i = 0; i < 3; ++i) {
    check(ort->CreateTensorWithDataAsOrtValue(host, data[i], sizeof data[i], shape, 4,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &inputs[i]));
  }
  check(ort->Run(session, NULL, input_names, (const OrtValue* const*)inputs, 3, &output_name, 1,
                 &output));
  check(ort->GetTensorMutableData(output, (void**)&result));
  printf("%g %g\n", result[0], result[1]);

  ort->ReleaseValue(output);
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  check(ort->UnregisterExecutionProviderLibrary(env, "jitattn"));
  ort->ReleaseEnv(env);
  return 0;
}

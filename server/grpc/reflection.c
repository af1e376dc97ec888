/* Server reflection. Versions v1 and v1alpha have the same messages on the wire. */
#include "reflection.pb-c.h"
#include "server/grpc/rpc.h"

#define ASKS(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define GIVES(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name
typedef Grpc__Reflection__V1__ServerReflectionRequest request_message;
typedef Grpc__Reflection__V1__ServerReflectionResponse response_message;

/* Each set is a FileDescriptorSet of one file, which imports nothing. */
#include "descriptor_sets.h"
#define SET(name) name##_set, sizeof name##_set

typedef struct schema {
  const char *file, *service;
  const uint8_t *set;
  size_t size;
} schema;

static const schema SCHEMAS[] = {
    {"fp8d.proto", RPC_SERVICE, SET(fp8d)},
    {"health.proto", "grpc.health.v1.Health", SET(health)},
    {"reflection.proto", "grpc.reflection.v1.ServerReflection", SET(reflection)},
    {"reflection_v1alpha.proto", "grpc.reflection.v1alpha.ServerReflection",
     SET(reflection_v1alpha)}};
enum { SCHEMA_COUNT = sizeof SCHEMAS / sizeof *SCHEMAS, NAME_FIELD = 1, FILE_FIELD = 1 };

/* Whether the symbol is in the file's package, and each further part is a name in the file. */
static bool declares(const schema *file, const char *symbol) {
  const size_t package = (size_t)(strrchr(file->service, '.') - file->service);
  if (strncmp(symbol, file->service, package + 1) != 0) return false;
  for (const char *dot = symbol + package; *dot;) {
    const size_t length = strcspn(dot + 1, ".");
    char field[128] = {NAME_FIELD << 3 | 2, (char)length};
    if (!length || length > sizeof field - 2) return false;
    memcpy(field + 2, dot + 1, length);
    if (!memmem(file->set, file->size, field, length + 2)) return false;
    dot += length + 1;
  }
  return true;
}

static const schema *find_file(const request_message *request) {
  for (const schema *file = SCHEMAS; file < SCHEMAS + SCHEMA_COUNT; file++)
    switch (request->message_request_case) {
    case ASKS(FILE_BY_FILENAME):
      if (strcmp(request->file_by_filename, file->file) == 0) return file;
      break;
    case ASKS(FILE_CONTAINING_SYMBOL):
      if (declares(file, request->file_containing_symbol)) return file;
      break;
    case ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE):
      if (declares(file, request->all_extension_numbers_of_type)) return file;
      break;
    default: break;
    }
  return NULL;
}

static grpc_byte_buffer *with_services(response_message response) {
  Grpc__Reflection__V1__ServiceResponse services[SCHEMA_COUNT];
  Grpc__Reflection__V1__ServiceResponse *pointers[SCHEMA_COUNT];
  for (size_t i = 0; i < SCHEMA_COUNT; i++) {
    grpc__reflection__v1__service_response__init(pointers[i] = &services[i]);
    services[i].name = (char *)SCHEMAS[i].service;
  }
  Grpc__Reflection__V1__ListServiceResponse list =
      GRPC__REFLECTION__V1__LIST_SERVICE_RESPONSE__INIT;
  list.n_service = SCHEMA_COUNT;
  list.service = pointers;
  response.message_response_case = GIVES(LIST_SERVICES_RESPONSE);
  response.list_services_response = &list;
  return rpc_buffer_of(&response.base);
}

static grpc_byte_buffer *with_file(response_message response, const schema *file) {
  uint64_t length = 0;
  const size_t header = rpc_field_header(file->set, file->size, FILE_FIELD, &length);
  ProtobufCBinaryData descriptor = {length, (uint8_t *)file->set + header};
  Grpc__Reflection__V1__FileDescriptorResponse files =
      GRPC__REFLECTION__V1__FILE_DESCRIPTOR_RESPONSE__INIT;
  files.n_file_descriptor_proto = 1;
  files.file_descriptor_proto = &descriptor;
  response.message_response_case = GIVES(FILE_DESCRIPTOR_RESPONSE);
  response.file_descriptor_response = &files;
  return rpc_buffer_of(&response.base);
}

static grpc_byte_buffer *with_no_extensions(response_message response, char *type) {
  Grpc__Reflection__V1__ExtensionNumberResponse numbers =
      GRPC__REFLECTION__V1__EXTENSION_NUMBER_RESPONSE__INIT;
  numbers.base_type_name = type;
  response.message_response_case = GIVES(ALL_EXTENSION_NUMBERS_RESPONSE);
  response.all_extension_numbers_response = &numbers;
  return rpc_buffer_of(&response.base);
}

static grpc_byte_buffer *with_not_found(response_message response) {
  Grpc__Reflection__V1__ErrorResponse error = GRPC__REFLECTION__V1__ERROR_RESPONSE__INIT;
  error.error_code = GRPC_STATUS_NOT_FOUND;
  error.error_message = "no such file, symbol or extension";
  response.message_response_case = GIVES(ERROR_RESPONSE);
  response.error_response = &error;
  return rpc_buffer_of(&response.base);
}

static grpc_byte_buffer *answer(request_message *request) {
  response_message response = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
  response.valid_host = request->host;
  response.original_request = request;
  if (request->message_request_case == ASKS(LIST_SERVICES)) return with_services(response);
  const schema *file = find_file(request);
  if (!file) return with_not_found(response);
  if (request->message_request_case == ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE))
    return with_no_extensions(response, request->all_extension_numbers_of_type);
  return with_file(response, file);
}

static void advance_reflection(server_rpc *rpc) {
  fp8_arena arena = {0};
  request_message *request = NULL;
  if (server_rpc_small_request(rpc, &grpc__reflection__v1__server_reflection_request__descriptor,
                               &arena, &request))
    server_rpc_write(rpc, answer(request), false);
  fp8_arena_free(&arena);
}

const server_method server_method_reflection_v1 = {
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", sizeof(server_rpc),
    .lingers = true, .advance = advance_reflection};
const server_method server_method_reflection_v1alpha = {
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", sizeof(server_rpc),
    .lingers = true, .advance = advance_reflection};

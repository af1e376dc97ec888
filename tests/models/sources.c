/* What users bring: the cache of the Hub, a Trainer's folder, a fresh clone, and things that are no
 * model. */
#include <sys/stat.h>
#include <unistd.h>

#include "fixture.h"

#define W LAYER "mlp.down_proj.weight"
#define REPOSITORY "home/hub/models--org--name/"
#define SNAPSHOT REPOSITORY "snapshots/abc123/"

static void link_to(const char *target, const char *path) {
  ASSERT_OK(model_disk_make_parents(path, &test_error));
  ck_assert_int_eq(symlink(target, path), 0);
}

/* The weights lie in the store that the cache's repositories share. */
static void make_cache(void) {
  make_model("home/hub/blobs", LLAMA, SPECS({W, "BF16", {4, 4}}));
  write_text(REPOSITORY "refs/main", "abc123");
  write_text(REPOSITORY "blobs/1", LLAMA);
  link_to("../../blobs/model.safetensors", REPOSITORY "blobs/2");
  link_to("../../blobs/1", SNAPSHOT "config.json");
  link_to("../../../blobs/1", SNAPSHOT "code/vocab.json");
  link_to("../../blobs/2", SNAPSHOT "model.safetensors");
  setenv("HF_HOME", "home", 1);
  unsetenv("HF_HUB_CACHE");
  unsetenv("HUGGINGFACE_HUB_CACHE");
}

START_TEST(an_id_is_found_in_the_cache) {
  make_cache();
  write_text("home/token", "secret");
  link_to("../../../../token", SNAPSHOT "notes.txt");
  SUCCEEDS("convert", _i ? REPOSITORY : "org/name", "out");
  ASSERT_CONTAINS(fp8.err, "notes.txt: not copied: a link that leads out of the model");
  SUCCEEDS("compare", "org/name", "out", "--max-error", "0.05");
  FAILS("run `hf download org/other`", "convert", "org/other", "other");
  ck_assert_int_eq(unlink(SNAPSHOT "model.safetensors"), 0);
  FAILS("run `hf download org/name`", "verify", "org/name");
  ASSERT_OK(model_disk_remove_tree("home", &test_error));
  ck_assert_str_eq(json_at("out/code/vocab.json", ""), LLAMA);
  ck_assert(!model_disk_exists("out/notes.txt"));
}
END_TEST

START_TEST(links_are_followed_only_within_the_model) {
  make_llama("in");
  write_text("in/.git/config", "a token");
  link_to("tokenizer.json", "in/alias.json");
  link_to(".git/config", "in/settings.txt");
  link_to(".", "in/loop");
  SUCCEEDS("convert", "in", "out");
  assert_same_files("in/tokenizer.json", "out/alias.json");
  ck_assert(!model_disk_exists("out/settings.txt") && !model_disk_exists("out/loop"));

  make_model("private", LLAMA, SPECS({W, "BF16", {4, 4}}));
  write_text("bait/config.json", LLAMA);
  link_to("../private/model.safetensors", "bait/model.safetensors");
  FAILS("bait/model.safetensors is a link that leads out", "convert", "bait", "leak");
}
END_TEST

START_TEST(old_checkpoints_stay_behind_and_parts_come_along) {
  const spec *weights = SPECS({W, "BF16", {4, 4}});
  make_model("in", LLAMA, weights);
  make_model("in/checkpoint-500", LLAMA, weights);
  make_model("in/runs/best", LLAMA, weights);
  make_model("in/2_Dense", "{}", SPECS({"linear.weight", "F32", {4, 4}}));
  write_text("in/optimizer.pt", "");
  write_text("in/scheduler.pt", "");
  SUCCEEDS("convert", "in", "out");
  ck_assert_str_eq(
      fp8.err,
      "fp8: warning: optimizer.pt, scheduler.pt: not copied: other weights, or a pickle\n"
      "fp8: warning: checkpoint-500, runs/best: not copied: another checkpoint of the model\n");
  assert_same_files("in/2_Dense", "out/2_Dense");
  ck_assert(!model_disk_exists("out/checkpoint-500") && !model_disk_exists("out/runs"));
}
END_TEST

START_TEST(out_may_be_a_fresh_clone) {
  make_llama("in");
  write_text("in/README.md", "theirs");
  write_text("out/.git/HEAD", "ref");
  write_text("out/.gitattributes", "lfs");
  write_text("out/README.md", "{}");
  SUCCEEDS("convert", "in", "out");
  SUCCEEDS("verify", "out");
  ck_assert(model_disk_exists("out/.git/HEAD") && !model_disk_exists("out.partial"));
  ck_assert_str_eq(json_at("out/README.md", ""), "{}");
  FAILS("holds more than a fresh clone", "convert", "in", "out");
}
END_TEST

START_TEST(what_other_loaders_own_is_refused_by_name) {
  make_model("dit", "{\"_class_name\":\"Flux\",\"_diffusers_version\":\"0.43\"}",
             SPECS({W, "BF16", {4, 4}}));
  FAILS("is a diffusers model", "convert", "dit", "out");
  write_text("pipeline/model_index.json", "{}");
  FAILS("diffusers pipeline", "convert", "pipeline", "out");
  make_model("lora", LLAMA, SPECS({"base_model.model." LAYER "fc.lora_A.weight", "BF16", {4, 4}}));
  FAILS("a PEFT adapter", "convert", "lora", "out");
  make_llama("both");
  write_text("both/adapter_config.json", "{}");
  FAILS("a PEFT adapter", "convert", "both", "out");
  make_model("compiled", LLAMA, SPECS({"_orig_mod." W, "BF16", {4, 4}}));
  FAILS("a compiled or distributed wrapper", "convert", "compiled", "out");
  make_llama("twice");
  make_model("twice", LLAMA, SPECS({W, "BF16", {4, 4}}));
  FAILS("has both model.safetensors", "convert", "twice", "out");
  FAILS("has both model.safetensors", "verify", "twice");
  ASSERT_NO_OUTPUT();
}
END_TEST

START_TEST(the_output_records_what_made_it) {
  make_model("in", LLAMA, SPECS({W, "BF16", {128, 128}}));
  SUCCEEDS("convert", "in", "out", "--scheme", "block");
  ck_assert_str_eq(json_at("out/config.json", "quantization_config.producer"),
                   "{\"name\":\"fp8d\",\"version\":\"" FP8D_VERSION "\",\"scheme\":\"block\"}");
  SUCCEEDS("convert", "in", "like", "--like", "out");
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "inspect", "like/model.safetensors"), 0);
  ASSERT_CONTAINS(fp8.out, "fp8d.producer = fp8d " FP8D_VERSION);
  ASSERT_CONTAINS(fp8.out, "fp8d.scheme = like");
}
END_TEST

START_TEST(a_dry_run_needs_no_out_and_groups_layers) {
  make_model("in", LLAMA,
             SPECS({W, "BF16", {4, 4}}, {"model.layers.1.mlp.down_proj.weight", "BF16", {4, 4}},
                   {"model.layers.2.mlp.down_proj.weight", "BF16", {4, 4}}));
  SUCCEEDS("convert", "in", "--dry-run", "--exclude", "layers.1");
  ASSERT_CONTAINS(fp8.out, "model.layers.*.mlp.down_proj.weight      2  bf16");
  ASSERT_CONTAINS(fp8.out, "model.layers.1.mlp.down_proj.weight      1  bf16");
  ck_assert_int_eq(FP8("convert", "in"), 2);
}
END_TEST

static mode_t mode_of(const char *path) {
  struct stat about;
  ck_assert_int_eq(stat(path, &about), 0);
  return about.st_mode & 0777;
}

START_TEST(what_is_private_stays_private) {
  umask(022);
  make_model("in", LLAMA, SPECS({W, "BF16", {4, 4}}));
  write_text("in/open.txt", "");
  write_text("in/notes/secret.txt", "");
  static const char *const private_paths[] = {"", "model.safetensors", "config.json", "notes"};
  for (size_t i = 0; i < sizeof private_paths / sizeof *private_paths; i++) {
    const model_path path = model_path_of("in", private_paths[i]);
    ck_assert_int_eq(chmod(path.text, mode_of(path.text) & 0700), 0);
  }
  SUCCEEDS("convert", "in", "out");
  for (size_t i = 0; i < sizeof private_paths / sizeof *private_paths; i++)
    ck_assert_int_eq(mode_of(model_path_of("out", private_paths[i]).text) & 077, 0);
  ck_assert_int_eq(mode_of("out/open.txt"), 0644);
  SUCCEEDS("quantize", "in/model.safetensors", "one.safetensors");
  ck_assert_int_eq(mode_of("one.safetensors"), 0600);
}
END_TEST

START_TEST(verify_finds_a_layer_that_is_missing_whole) {
  make_model("in", "{\"model_type\":\"llama\",\"num_hidden_layers\":3}",
             SPECS({W, "BF16", {4, 4}}, {"model.layers.2.mlp.down_proj.weight", "BF16", {4, 4}}));
  SUCCEEDS("convert", "in", "out");
  ck_assert_int_eq(FP8("verify", "out", "--json"), 1);
  ASSERT_CONTAINS(fp8.out, "model.layers.1 has no tensor");
}
END_TEST

TEST_CASES(sources) {
  tcase_add_test(cases, what_is_private_stays_private);
  tcase_add_test(cases, verify_finds_a_layer_that_is_missing_whole);
  tcase_add_loop_test(cases, an_id_is_found_in_the_cache, 0, 2);
  tcase_add_test(cases, links_are_followed_only_within_the_model);
  tcase_add_test(cases, old_checkpoints_stay_behind_and_parts_come_along);
  tcase_add_test(cases, out_may_be_a_fresh_clone);
  tcase_add_test(cases, what_other_loaders_own_is_refused_by_name);
  tcase_add_test(cases, the_output_records_what_made_it);
  tcase_add_test(cases, a_dry_run_needs_no_out_and_groups_layers);
}

// Longest-match-first in linear time, by the failure links of LinMaxMatch (Song et al., 2021).
//
// A walk that cannot go on from a node gives out the node's "pops", the tokens that greedy matching takes
// from the text behind it, and goes on from its "failure", the node of what is left of that text among the
// continuing tokens. The walks of many words advance one step per round, with no branch on the text, so
// their cache misses overlap.
#include "models/wordpiece.h"

#include "models/trie.h"

enum {
    GROUP_BYTES = 2048,
    CONTINUATION = FT_LABEL_CONTINUATION, // the slot where the continuing tokens start
    NOWHERE = FT_TRIE_ROOT,               // no walk returns to the root, so as a failure it means "none"
    MAX_LISTED = 1 << 24,
};

struct ft_wordpiece {
    ft_trie trie;    // a node's pops are one id, or FT_MAX_IDS plus an index into `lists`
    ft_buffer lists; // of uint32_t: a count, and then that many ids
    size_t listed;
    uint32_t *sizes; // by id, in bytes
    uint32_t token_count, prefix_size, max_characters, unknown_id;
};

typedef struct {
    uint32_t slot;     // the node reached
    uint32_t next;     // the slot to try from there
    uint32_t position; // of the next label
    uint32_t written;  // where the next pops go in the output
} walk;

// Gives the ids that the pops stand for, and returns how many.
FT_INLINE size_t open_pops(const ft_wordpiece *model, const uint32_t *pops, const uint32_t **ids) {
    if (FT_LIKELY(*pops < FT_MAX_IDS)) {
        *ids = pops;
        return 1;
    }
    const uint32_t *list = (const uint32_t *)model->lists.data + (*pops - FT_MAX_IDS);
    *ids = list + 1;
    return list[0];
}

// Adds the pops to the list that starts at `head`, the last one.
static ft_status extend_list(ft_wordpiece *model, size_t head, uint32_t pops) {
    const uint32_t *ids;
    size_t count = open_pops(model, &pops, &ids);
    model->listed = FT_MAX(model->listed, head + 1);
    if (model->listed + count > MAX_LISTED) return FT_BAD_TABLE;
    uint32_t *lists = ft_buffer_reserve(&model->lists, (model->listed + count) * sizeof *lists);
    if (!lists) return FT_NO_MEMORY;
    open_pops(model, &pops, &ids); // the lists may have moved
    memcpy(lists + model->listed, ids, count * sizeof *ids);
    model->listed += count;
    lists[head] = model->listed - head - 1;
    return FT_OK;
}

static ft_status link_node(ft_wordpiece *model, uint32_t slot) {
    const ft_trie *trie = &model->trie;
    ft_trie_node *node = &trie->nodes[slot];
    const ft_trie_node *parent = &trie->nodes[node->parent];
    node->pops = trie->ids[slot];
    node->failure = node->pops == FT_NO_ID ? NOWHERE : CONTINUATION;
    if (node->failure) return FT_OK;
    uint32_t from = parent->failure;
    for (; from != NOWHERE; from = trie->nodes[from].failure) {
        node->failure = ft_trie_child(trie, from, node->label);
        if (node->failure != NOWHERE) break;
    }
    node->pops = parent->pops;
    if (!from || from == parent->failure) return FT_OK;
    size_t head = model->listed;
    node->pops = FT_MAX_IDS + head;
    for (const ft_trie_node *passed = parent; passed != &trie->nodes[from];
         passed = &trie->nodes[passed->failure])
        FT_TRY(extend_list(model, head, passed->pops));
    return FT_OK;
}

static ft_status build(ft_wordpiece *model, const ft_wordpiece_spec *spec) {
    const ft_strings *tokens = &spec->tokens;
    if (spec->unknown_id >= (int64_t)tokens->count || (spec->prefix_size && !spec->prefix))
        return FT_BAD_TABLE;
    FT_TRY(
        ft_trie_build(&model->trie, tokens, spec->prefix ? spec->prefix : (uint8_t *)"", spec->prefix_size));
    // Linking a node reads the links of shallower nodes only, and overwrites its `parent` and `next`.
    ft_trie_node *nodes = model->trie.nodes;
    nodes[FT_TRIE_ROOT].failure = NOWHERE;
    for (uint32_t slot = nodes[FT_TRIE_ROOT].next, next; slot; slot = next) {
        next = nodes[slot].next;
        FT_TRY(link_node(model, slot));
    }
    model->sizes = malloc((tokens->count + 1) * sizeof *model->sizes);
    if (!model->sizes) return FT_NO_MEMORY;
    for (size_t id = 0; id < tokens->count; id++)
        model->sizes[id] = tokens->offsets[id + 1] - tokens->offsets[id];
    model->token_count = tokens->count;
    model->prefix_size = spec->prefix_size;
    model->max_characters = spec->max_characters;
    model->unknown_id = spec->unknown_id < 0 ? FT_NO_ID : (uint32_t)spec->unknown_id;
    return FT_OK;
}

ft_status ft_wordpiece_new(const ft_wordpiece_spec *spec, ft_wordpiece **result) {
    ft_wordpiece *model = calloc(1, sizeof *model);
    ft_status status = model ? build(model, spec) : FT_NO_MEMORY;
    if (status == FT_OK)
        *result = model;
    else
        ft_wordpiece_free(model);
    return status;
}

void ft_wordpiece_save(ft_wordpiece *const *field, ft_image *image) {
    const ft_wordpiece *model = *field;
    ft_image_record(image, field, sizeof *model);
    ft_trie_save(&model->trie, image);
    ft_image_table(image, &model->lists.data, model->listed * sizeof(uint32_t));
    ft_image_table(image, &model->sizes, model->token_count * sizeof *model->sizes);
}

void ft_wordpiece_free(ft_wordpiece *model) {
    if (!model) return;
    ft_trie_free(&model->trie);
    ft_buffer_free(&model->lists);
    free(model->sizes);
    free(model);
}

FT_INLINE uint32_t choose(uint32_t condition, uint32_t yes, uint32_t no) {
    return no ^ ((yes ^ no) & -condition);
}

#define MATCHED (FT_NO_ID - 1)
#define UNMATCHED FT_NO_ID

// Writes each word's pops to `trail`, from the word's own position, and then MATCHED or UNMATCHED. There
// is room, since pops stand for at least one character.
static void run_walks(const ft_trie_node *nodes, const uint16_t *labels, walk *walks, size_t active,
                      uint32_t *trail) {
    for (size_t kept; active; active = kept) {
        kept = 0;
        for (size_t i = 0; i < active; i++) {
            walk w = walks[i];
            const ft_trie_node *node = &nodes[w.slot];
            uint32_t hit = nodes[w.next].label == labels[w.position];
            trail[w.written] = node->pops;
            w.slot = choose(hit, w.next, node->failure);
            w.position += hit;
            w.written += !hit & (w.slot != NOWHERE);
            unsigned label = labels[w.position];
            uint32_t matched = (w.slot == CONTINUATION) & (label == FT_LABEL_END);
            trail[w.written] = UNMATCHED - matched;
            node = &nodes[w.slot];
            w.next = (node->base + label) & -ft_trie_may_have(node, label);
            __builtin_prefetch(&nodes[w.next]);
            walks[kept] = w;
            kept += !matched & (w.slot != NOWHERE);
        }
    }
}

static ft_status write_word(const ft_wordpiece *model, ft_word *word, const uint32_t *trail) {
    size_t count = 0;
    for (; *trail < MATCHED; trail++) {
        const uint32_t *ids;
        size_t popped = open_pops(model, trail, &ids);
        for (size_t i = 0; i < popped; i++) word->ids[count++] = ids[i];
    }
    word->count = count;
    if (*trail == UNMATCHED) {
        word->count = 1;
        word->ids[0] = model->unknown_id;
        if (word->ranges) word->ranges[0] = (ft_span){0, word->length};
        return model->unknown_id == FT_NO_ID ? FT_DECLINED : FT_OK;
    }
    for (uint32_t i = 0, at = 0; word->ranges && i < count; i++) {
        word->ranges[i] = (ft_span){at, at + model->sizes[word->ids[i]] - (i ? model->prefix_size : 0)};
        at = word->ranges[i].end;
    }
    return FT_OK;
}

static ft_status encode_group(const ft_wordpiece *model, ft_word *words, size_t count, size_t size,
                              ft_buffer *scratch) {
    walk *walks =
        ft_buffer_reserve(scratch, count * sizeof *walks + size * (sizeof(uint32_t) + sizeof(uint16_t)));
    if (!walks) return FT_NO_MEMORY;
    uint32_t *trail = (uint32_t *)(walks + count), position = 0;
    uint16_t *labels = (uint16_t *)(trail + size);
    size_t active = 0;
    for (ft_word *word = words; word < words + count; word++) {
        size_t length = ft_trie_labels(&model->trie, word->bytes, word->length, labels + position);
        walks[active] = (walk){FT_TRIE_ROOT, labels[position], position, position};
        active += length <= model->max_characters;
        trail[position] = UNMATCHED;
        word->count = position; // of its pops, until write_word
        position += length + 1;
    }
    run_walks(model->trie.nodes, labels, walks, active, trail);
    for (ft_word *word = words; word < words + count; word++)
        FT_TRY(write_word(model, word, trail + word->count));
    return FT_OK;
}

ft_status ft_wordpiece_encode(const ft_wordpiece *model, ft_word *words, size_t count, ft_buffer *scratch) {
    while (count) {
        size_t size;
        size_t taken = ft_take_group(words, count, GROUP_BYTES, &size);
        FT_TRY(encode_group(model, words, taken, size, scratch));
        words += taken;
        count -= taken;
    }
    return FT_OK;
}

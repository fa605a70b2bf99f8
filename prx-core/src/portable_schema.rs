//! Reducing a tool's JSON Schema to the subset that model APIs have in common.
//!
//! Clients forward a schema unchanged, and some APIs fail the whole request on one keyword that they do not know, such
//! as `exclusiveMinimum`, `additionalProperties` or a list in `type`. The schema only guides the model: each tool
//! validates its own arguments, so dropping a constraint admits nothing.

use serde_json::{Map, Value, json};

/// The keywords that are copied unchanged.
const PORTABLE_KEYWORDS: [&str; 7] = ["description", "required", "enum", "minimum", "maximum", "minItems", "maxItems"];

/// Converts the object schema `schema` to the portable subset.
///
/// References are inlined and `null` alternatives are removed. A choice between one item and an array of them becomes
/// the array; any other choice stays as `anyOf`.
pub fn to_portable_schema(schema: &Value) -> Map<String, Value> {
    let mut portable = Converter { root: schema, active_references: vec!["#"] }.convert_schema(schema);
    portable.insert("type".into(), "object".into());
    portable.entry("properties").or_insert_with(|| json!({}));
    portable
}

struct Converter<'a> {
    root: &'a Value,
    /// The references that are being inlined. A recursive one is left unconstrained.
    active_references: Vec<&'a str>,
}

impl<'a> Converter<'a> {
    fn convert_schema(&mut self, schema: &'a Value) -> Map<String, Value> {
        let mut portable = self.inline_reference(schema).unwrap_or_default();
        for part in get_array(&schema["allOf"]) {
            portable.extend(self.convert_schema(part));
        }
        portable.extend(self.convert_alternatives(schema));
        for keyword in PORTABLE_KEYWORDS {
            portable.extend(schema.get(keyword).map(|value| (keyword.to_owned(), value.clone())));
        }
        if let Some(constant) = schema.get("const") {
            portable.insert("enum".into(), json!([constant]));
        }
        if let Some(Value::Array(values)) = portable.get_mut("enum") {
            values.retain(|value| !value.is_null());
        }
        let type_name = match &schema["type"] {
            Value::Array(names) => names.iter().find(|name| *name != "null"),
            name => name.is_string().then_some(name),
        };
        portable.extend(type_name.map(|name| ("type".to_owned(), name.clone())));
        if let Some(items) = schema.get("items") {
            portable.insert("items".into(), self.convert_schema(items).into());
        }
        if let Some(properties) = schema["properties"].as_object() {
            let properties = properties.iter().map(|(name, property)| (name, self.convert_schema(property)));
            portable.insert("properties".into(), properties.collect());
        }
        portable
    }

    fn inline_reference(&mut self, schema: &'a Value) -> Option<Map<String, Value>> {
        let reference = schema["$ref"].as_str().filter(|reference| !self.active_references.contains(reference))?;
        let target = self.root.pointer(reference.strip_prefix('#')?)?;
        self.active_references.push(reference);
        let inlined = self.convert_schema(target);
        self.active_references.pop();
        Some(inlined)
    }

    fn convert_alternatives(&mut self, schema: &'a Value) -> Map<String, Value> {
        let alternatives = get_array(&schema["anyOf"]).iter().chain(get_array(&schema["oneOf"]));
        let mut alternatives: Vec<_> = alternatives
            .filter(|alternative| alternative["type"] != "null")
            .map(|alternative| self.convert_schema(alternative))
            .collect();
        let item_schemas: Vec<_> = alternatives.iter().filter_map(|it| it.get("items")?.as_object().cloned()).collect();
        alternatives.retain(|alternative| !item_schemas.contains(alternative));
        if alternatives.len() > 1 {
            return Map::from_iter([("anyOf".to_owned(), alternatives.into())]);
        }
        alternatives.pop().unwrap_or_default()
    }
}

fn get_array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_portable_keywords_remain() {
        let one_or_many = json!([{ "type": "string" }, { "type": "array", "items": { "type": "string" } }]);
        let schema = json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": "Arguments",
            "additionalProperties": false,
            "required": ["title"],
            "properties": {
                "title": { "type": ["null", "number"], "exclusiveMinimum": 0, "maximum": 9, "format": "double" },
                "cc": { "description": "Copies.", "anyOf": [{ "anyOf": one_or_many }, { "type": "null" }] },
                "mode": { "oneOf": [{ "type": "string", "const": "all" }, { "type": "integer" }] },
                "tree": { "$ref": "#/$defs/Tree" },
            },
            "$defs": { "Tree": { "type": "object", "properties": { "child": { "$ref": "#/$defs/Tree" } } } },
        });
        let expected = json!({
            "type": "object",
            "required": ["title"],
            "properties": {
                "title": { "type": "number", "maximum": 9 },
                "cc": { "description": "Copies.", "type": "array", "items": { "type": "string" } },
                "mode": { "anyOf": [{ "type": "string", "enum": ["all"] }, { "type": "integer" }] },
                "tree": { "type": "object", "properties": { "child": {} } },
            },
        });
        assert_eq!(Value::from(to_portable_schema(&schema)), expected);
        assert_eq!(Value::from(to_portable_schema(&expected)), expected);
    }
}

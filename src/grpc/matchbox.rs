//! matchbox's services. What is put reads back unchanged, because Terraform compares the two.

use serde_json::{Map, Value};
use tonic::{Request, Response, Status};

use super::{Answer, Api, Caller};
use crate::{
    boot::{self, Refusal},
    catalog::{Key, Kind},
    document::Format,
    model::{Group, Labels, MacAddr, NetBoot, Profile, TemplateKind, Timestamp},
    proto::{rpcpb, serverpb::*, storagepb},
    snapshot::{GroupEntry, ProfileEntry},
    tasks::Blocking,
};

const IGNITION: Kind = Kind::Template(TemplateKind::Ignition);
const GENERIC: Kind = Kind::Template(TemplateKind::Generic);

fn key(kind: Kind, name: &str) -> Result<Key, Refusal> {
    Key::new(kind, name).map_err(Refusal::invalid)
}

impl Api {
    async fn put_template(
        &self,
        caller: Caller,
        kind: Kind,
        name: &str,
        bytes: Vec<u8>,
    ) -> Result<(), Refusal> {
        self.change(caller, "put", key(kind, name)?, move |catalog, key| {
            catalog.put(key, Format::Json, &bytes)
        })
        .await
    }

    async fn template(&self, kind: Kind, name: &str) -> Result<Vec<u8>, Refusal> {
        let key = key(kind, name)?;
        self.catalog.blocking(move |catalog| Ok(catalog.source(&key)?.1.into())).await
    }

    /// Terraform replaces by deleting and then creating, so whatever it deletes may return.
    async fn delete(&self, caller: Caller, kind: Kind, name: &str) -> Result<(), Refusal> {
        self.change(caller, "deleted", key(kind, name)?, |catalog, key| {
            catalog.delete(key, true).map(drop)
        })
        .await
    }

    /// Why a group or profile is not in the snapshot.
    fn missing(&self, kind: Kind, name: &str) -> Refusal {
        match self
            .records
            .snapshot()
            .faults
            .get(&format!("{}/{name}", kind.dir()))
            .and_then(|all| all.first())
        {
            Some(fault) => Refusal::broken(&fault.message),
            None => Refusal::absent(format!("there is no {kind} named {name:?}")),
        }
    }

    fn select(&self, mut labels: Labels) -> Result<std::sync::Arc<GroupEntry>, Refusal> {
        if let Some(mac) = labels.get_mut("mac")
            && let Ok(normal) = MacAddr::normalise(mac)
        {
            *mac = normal;
        }
        let request = boot::Request { labels, ..Default::default() };
        boot::select(&self.records.snapshot(), &request, Timestamp::now())
            .map_err(|refusal| as_matchbox(refusal, "Group"))
    }
}

fn as_matchbox(refusal: Refusal, noun: &str) -> Refusal {
    match refusal.kind {
        boot::RefusalKind::Absent => Refusal::absent(format!("matchbox: No matching {noun}")),
        _ => refusal,
    }
}

/// A file that has no `id` is known by its name.
fn id_or(id: String, key: &str) -> String {
    if id.is_empty() { key.to_owned() } else { id }
}

impl Caller {
    fn group(&self, entry: &GroupEntry) -> storagepb::Group {
        let group = entry.group.clone();
        let Group { id, name, profile, selector, metadata, .. } =
            if self.is_admin() { group } else { group.withheld() };
        let metadata = if metadata.is_empty() {
            Vec::new()
        } else {
            Value::Object(metadata).to_string().into()
        };
        storagepb::Group { id: id_or(id, &entry.key), name, profile, selector, metadata }
    }
}

impl TryFrom<storagepb::Group> for Group {
    type Error = Refusal;

    fn try_from(group: storagepb::Group) -> Result<Self, Refusal> {
        let storagepb::Group { id, name, profile, selector, metadata } = group;
        if profile.is_empty() {
            return Err(Refusal::invalid(format!("group {id:?} names no profile; give it one")));
        }
        let metadata: Option<Map<String, Value>> = match metadata.as_slice() {
            [] => None,
            json => serde_json::from_slice(json).map_err(|error| {
                Refusal::invalid(format!(
                    "the metadata of group {id:?} must be a JSON object: {error}"
                ))
            })?,
        };
        Ok(Self {
            id,
            name,
            profile,
            selector,
            metadata: metadata.unwrap_or_default(),
            ..Self::default()
        })
    }
}

impl From<&ProfileEntry> for storagepb::Profile {
    fn from(entry: &ProfileEntry) -> Self {
        let Profile { id, name, ignition_id, cloud_id, boot, generic_id, .. } =
            entry.profile.clone();
        let boot = boot.map(|NetBoot { kernel, initrd, cmdline, args }| storagepb::NetBoot {
            kernel,
            initrd,
            cmdline,
            args,
        });
        Self { id: id_or(id, &entry.key), name, ignition_id, cloud_id, boot, generic_id }
    }
}

impl From<storagepb::Profile> for Profile {
    fn from(profile: storagepb::Profile) -> Self {
        let storagepb::Profile { id, name, ignition_id, cloud_id, boot, generic_id } = profile;
        let boot = boot.map(|storagepb::NetBoot { kernel, initrd, cmdline, args }| NetBoot {
            kernel,
            initrd,
            cmdline,
            args,
        });
        Self { id, name, ignition_id, cloud_id, boot, generic_id, ..Self::default() }
    }
}

#[tonic::async_trait]
impl rpcpb::groups_server::Groups for Api {
    async fn group_put(&self, request: Request<GroupPutRequest>) -> Answer<GroupPutResponse> {
        let caller = Caller::of(&request);
        let group = request
            .into_inner()
            .group
            .ok_or_else(|| Status::invalid_argument("the request holds no group"))?;
        let (key, group) = (key(Kind::Group, &group.id)?, Group::try_from(group)?);
        self.change(caller, "put", key, |catalog, key| catalog.put_matchbox_group(key, group))
            .await?;
        Ok(Response::new(GroupPutResponse {}))
    }

    async fn group_get(&self, request: Request<GroupGetRequest>) -> Answer<GroupGetResponse> {
        let (snapshot, id) = (self.records.snapshot(), &request.get_ref().id);
        let entry = snapshot.groups.get(id).ok_or_else(|| self.missing(Kind::Group, id))?;
        Ok(Response::new(GroupGetResponse { group: Some(Caller::of(&request).group(entry)) }))
    }

    async fn group_delete(
        &self,
        request: Request<GroupDeleteRequest>,
    ) -> Answer<GroupDeleteResponse> {
        self.delete(Caller::of(&request), Kind::Group, &request.get_ref().id).await?;
        Ok(Response::new(GroupDeleteResponse {}))
    }

    async fn group_list(&self, request: Request<GroupListRequest>) -> Answer<GroupListResponse> {
        let (caller, snapshot) = (Caller::of(&request), self.records.snapshot());
        let groups = snapshot.groups.list().into_iter().map(|entry| caller.group(entry)).collect();
        Ok(Response::new(GroupListResponse { groups }))
    }
}

#[tonic::async_trait]
impl rpcpb::profiles_server::Profiles for Api {
    async fn profile_put(&self, request: Request<ProfilePutRequest>) -> Answer<ProfilePutResponse> {
        let caller = Caller::of(&request);
        let profile = request
            .into_inner()
            .profile
            .ok_or_else(|| Status::invalid_argument("the request holds no profile"))?;
        let key = key(Kind::Profile, &profile.id)?;
        self.change(caller, "put", key, |catalog, key| {
            catalog.put_matchbox_profile(key, profile.into())
        })
        .await?;
        Ok(Response::new(ProfilePutResponse {}))
    }

    async fn profile_get(&self, request: Request<ProfileGetRequest>) -> Answer<ProfileGetResponse> {
        let (snapshot, id) = (self.records.snapshot(), &request.get_ref().id);
        let entry = snapshot.profiles.get(id).ok_or_else(|| self.missing(Kind::Profile, id))?;
        Ok(Response::new(ProfileGetResponse { profile: Some(entry.as_ref().into()) }))
    }

    async fn profile_delete(
        &self,
        request: Request<ProfileDeleteRequest>,
    ) -> Answer<ProfileDeleteResponse> {
        self.delete(Caller::of(&request), Kind::Profile, &request.get_ref().id).await?;
        Ok(Response::new(ProfileDeleteResponse {}))
    }

    async fn profile_list(&self, _: Request<ProfileListRequest>) -> Answer<ProfileListResponse> {
        let snapshot = self.records.snapshot();
        let mut entries: Vec<_> =
            snapshot.profiles.values().filter(|entry| !entry.key.contains('/')).collect();
        entries.sort_by_key(|entry| &entry.file);
        Ok(Response::new(ProfileListResponse {
            profiles: entries.into_iter().map(|it| it.as_ref().into()).collect(),
        }))
    }
}

#[tonic::async_trait]
impl rpcpb::ignition_server::Ignition for Api {
    async fn ignition_put(
        &self,
        request: Request<IgnitionPutRequest>,
    ) -> Answer<IgnitionPutResponse> {
        let (caller, IgnitionPutRequest { name, config }) =
            (Caller::of(&request), request.into_inner());
        self.put_template(caller, IGNITION, &name, config).await?;
        Ok(Response::new(IgnitionPutResponse {}))
    }

    async fn ignition_get(
        &self,
        request: Request<IgnitionGetRequest>,
    ) -> Answer<IgnitionGetResponse> {
        Ok(Response::new(IgnitionGetResponse {
            config: self.template(IGNITION, &request.get_ref().name).await?,
        }))
    }

    async fn ignition_delete(
        &self,
        request: Request<IgnitionDeleteRequest>,
    ) -> Answer<IgnitionDeleteResponse> {
        self.delete(Caller::of(&request), IGNITION, &request.get_ref().name).await?;
        Ok(Response::new(IgnitionDeleteResponse {}))
    }
}

#[tonic::async_trait]
impl rpcpb::generic_server::Generic for Api {
    async fn generic_put(&self, request: Request<GenericPutRequest>) -> Answer<GenericPutResponse> {
        let (caller, GenericPutRequest { name, config }) =
            (Caller::of(&request), request.into_inner());
        self.put_template(caller, GENERIC, &name, config).await?;
        Ok(Response::new(GenericPutResponse {}))
    }

    async fn generic_get(&self, request: Request<GenericGetRequest>) -> Answer<GenericGetResponse> {
        Ok(Response::new(GenericGetResponse {
            config: self.template(GENERIC, &request.get_ref().name).await?,
        }))
    }

    async fn generic_delete(
        &self,
        request: Request<GenericDeleteRequest>,
    ) -> Answer<GenericDeleteResponse> {
        self.delete(Caller::of(&request), GENERIC, &request.get_ref().name).await?;
        Ok(Response::new(GenericDeleteResponse {}))
    }
}

#[tonic::async_trait]
impl rpcpb::select_server::Select for Api {
    async fn select_group(
        &self,
        request: Request<SelectGroupRequest>,
    ) -> Answer<SelectGroupResponse> {
        let (caller, group) = (Caller::of(&request), self.select(request.into_inner().labels)?);
        Ok(Response::new(SelectGroupResponse { group: Some(caller.group(&group)) }))
    }

    async fn select_profile(
        &self,
        request: Request<SelectProfileRequest>,
    ) -> Answer<SelectProfileResponse> {
        let group = self.select(request.into_inner().labels)?;
        let profile = boot::profile_of(&self.records.snapshot(), &group)
            // Only a machine gains by waiting for a profile that is being replaced.
            .map_err(|refusal| match refusal.kind {
                boot::RefusalKind::Unavailable => Refusal::absent(refusal),
                _ => refusal,
            })
            .map_err(|refusal| as_matchbox(refusal, "Profile"))?;
        Ok(Response::new(SelectProfileResponse { profile: Some(profile.as_ref().into()) }))
    }
}
